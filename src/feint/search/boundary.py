"""Boundary Attack (Brendel, Rauber and Bethge, 2018): a random walk along the boundary. Labels only, L2."""

import math
from functools import partial

import numpy as np

from feint.search.case import Case, Search, length, unit
from feint.search.euclidean import in_either_norm
from feint.search.lines import approach
from feint.search.noise import noise
from feint.search.starts import find_start

_FIRST_TURN = 0.2
_MOST_TURN = 0.5
_INWARD = 0.3
_AIM = 0.25
_PACE = 0.1


def boundary(case: Case, *, frequencies: int | None = None) -> Search:
    """Steps are made of the lowest `frequencies` along each axis."""
    return in_either_norm(case, partial(_walk, frequencies=frequencies))


def _walk(case: Case, frequencies: int | None) -> Search:
    """Each probe turns about the image and moves inwards. The turn adapts so that a steady share succeeds."""
    change = yield from find_start(case)
    if change is None:
        return
    change = yield from approach(case, change, 0.02 * length(change))
    turn = _FIRST_TURN
    while distance := length(change):
        along, offset = change / distance, noise(case, 1, frequencies)[0]
        across = unit(offset - np.vdot(offset, along) * along)
        nearer = distance * (1 - _INWARD * turn**2)
        candidate = case.feasible(nearer * unit(along + turn * across))
        inside = length(candidate) <= case.bound
        fooled = yield from case.fools(case.within(candidate, case.bound) if inside else case.apply(candidate))
        if fooled:
            change = candidate
        # A turn much under one level a value would be lost in rounding.
        least = 0.5 * math.sqrt(len(case.free)) / distance
        turn = min(_MOST_TURN, max(least, turn * math.exp(_PACE * (fooled - _AIM))))
