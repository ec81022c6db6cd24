"""CGBA and CGBA-H (Reza et al., 2023): estimate the normal, then search one plane. Labels only, L2."""

import math
from functools import partial

import numpy as np

from feint.search.case import Case, Point, Search, Step, length, unit
from feint.search.euclidean import in_either_norm
from feint.search.lines import approach, descend
from feint.search.normals import SAMPLES, Normals, probe_spread
from feint.search.starts import find_start
from feint.threat import Floats, Pixels

_HALVINGS = 5


def cgba(case: Case, warm: Point | None = None, *, samples: int = SAMPLES, frequencies: int | None = None) -> Search:
    """Step t estimates the normal from `samples`·√t probes, made of the lowest `frequencies` along each axis."""
    return in_either_norm(case, partial(_walk, warm=warm, samples=samples, frequencies=frequencies))


def _walk(case: Case, warm: Point | None, samples: int, frequencies: int | None) -> Search:
    change = yield from find_start(case, warm)
    if change is None:
        return
    change = yield from approach(case, change, probe_spread(case, change))
    normals = Normals(case, samples, frequencies)
    search_plane = _turn_then_approach if case.threat.targeted else _follow_semicircle
    while True:
        normal = yield from normals.estimate(change)
        change = yield from search_plane(case, change, normal, probe_spread(case, change))


def _follow_semicircle(case: Case, change: Floats, normal: Floats, tolerance: float) -> Step[Floats]:
    """The nearest point of a flat boundary lies on the circle whose diameter is the change."""
    diameter, along = length(change), unit(change)
    across = unit(normal - np.vdot(normal, along) * along)

    def on_circle(distance: float) -> Floats:
        cosine = distance / (diameter or 1.0)
        return case.feasible(distance * (cosine * along + math.sqrt(1 - cosine**2) * across))

    def path(distance: float) -> Pixels:
        return case.within(on_circle(distance), distance) if distance == case.bound else case.apply(on_circle(distance))

    return on_circle((yield from descend(case, path, diameter, tolerance, 0.04 * diameter)))


def _turn_then_approach(case: Case, change: Floats, normal: Floats, tolerance: float) -> Step[Floats]:
    """CGBA-H, for a curved boundary: halve the turn towards the normal until it meets the goal."""
    distance, along, heading = length(change), unit(change), normal
    for _ in range(_HALVINGS):
        heading = unit(along + heading)
        if (yield from case.fools(case.apply(turned := case.feasible(distance * heading)))):
            return (yield from approach(case, turned, tolerance, 0.04))
    return change
