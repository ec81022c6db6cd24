"""Opt (Cheng et al., 2019): gradient descent on the boundary's distance along a direction. Labels only, L2."""

from functools import partial

import numpy as np

from feint.search.case import Case, Search, Step, length, unit
from feint.search.euclidean import in_either_norm
from feint.search.lines import approach, descend, straight_path
from feint.search.noise import noise
from feint.search.starts import find_start
from feint.threat import Floats

DIRECTIONS = 10
_SMOOTHING = 0.2
_PRECISION = 0.005
_LINE_STEPS = 4


def opt(case: Case, *, samples: int = DIRECTIONS, frequencies: int | None = None) -> Search:
    """Each gradient comes from `samples` directions, made of the lowest `frequencies` along each axis."""
    return in_either_norm(case, partial(_walk, samples=samples, frequencies=frequencies))


def _walk(case: Case, samples: int, frequencies: int | None) -> Search:
    change = yield from find_start(case)
    if change is None:
        return
    change = yield from approach(case, change, _PRECISION * length(change))
    heading, distance, rate = unit(change), length(change), _SMOOTHING
    while True:
        gradient, best = np.zeros_like(heading), (distance, heading)
        for _ in range(samples):
            offset = unit(noise(case, 1, frequencies)[0])
            turned = unit(heading + _SMOOTHING * offset)
            reached = yield from _boundary_distance(case, turned, distance)
            gradient += (reached - distance) * offset
            best = min(best, (reached, turned), key=lambda found: found[0])
        for _ in range(_LINE_STEPS):
            turned = unit(heading - rate * unit(gradient))
            if not (yield from case.fools(case.apply(best[0] * turned))):
                rate = max(rate / 2, _SMOOTHING / 4)
                break
            best, rate = ((yield from _shorten(case, turned, best[0])), turned), min(1.0, 1.5 * rate)
        distance, heading = best


def _boundary_distance(case: Case, heading: Floats, guess: float) -> Step[float]:
    """The paper's g(θ), found from a guess at it. Past 1.3 times the guess, it is only said to be far."""
    for stretch in (1, 1.02, 1.06, 1.14, 1.3):
        if (yield from case.fools(case.apply(stretch * guess * heading))):
            return (yield from _shorten(case, heading, stretch * guess))
    return 1.3 * guess


def _shorten(case: Case, heading: Floats, distance: float) -> Step[float]:
    path = straight_path(case, distance * heading)
    return (yield from descend(case, path, distance, _PRECISION * distance, 0.02 * distance))
