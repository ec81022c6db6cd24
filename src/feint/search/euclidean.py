"""Lets a search that shortens L2 distances serve an L∞ audit too."""

import math
from collections.abc import Callable
from dataclasses import replace

from feint.search.case import Case, Search, length, to_pixels
from feint.threat import WHITE

_PROGRESS = 0.97
_SATURATION = 3.0


def in_either_norm(case: Case, walk: Callable[[Case], Search]) -> Search:
    """Under L∞, try a corner of the ball each time that the walk gets nearer."""
    if case.threat.norm == "l2":
        yield from walk(case)
        return
    search = walk(replace(case, threat=replace(case.threat, norm="l2", eps=None)))
    radius, tried = case.bound or WHITE, math.inf
    probe = next(search, None)
    while probe is not None:
        answers = yield probe
        if probe.ndim == case.image.ndim and case.meets(answers):
            change = case.change_to(to_pixels(probe))
            typical = length(change) / math.sqrt(len(case.free))
            if 0 < typical < min(radius, _PROGRESS * tried):
                tried = typical
                while radius and (
                    yield from case.fools(case.within(change * (_SATURATION * radius / typical), radius))
                ):
                    radius = math.floor(0.9 * radius)
        try:
            probe = search.send(answers)
        except StopIteration:
            return
