"""RayS (Chen and Gu, 2020), comparing directions as ADBA does (Wang et al., 2024). Labels only, L∞."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from feint.search.case import Case, Point, Search, Step
from feint.search.lines import descend, straight_path
from feint.search.starts import find_start
from feint.threat import WHITE, Floats, Ints


def rays(case: Case, warm: Point | None = None) -> Search:
    """Flip blocks of a direction, coarse to fine, and keep each flip that still meets the goal.

    The probe at a radius is the direction clipped to it. So a direction of ±255 is RayS's sign vector, and the
    change to a start point is a direction too.
    """
    direction = yield from _first_direction(case, warm)
    if direction is None:
        return
    radius = yield from _shorten(case, direction, case.size(direction), 0.5)
    for block in _blocks(case):
        flipped = direction.copy()
        flipped.flat[block] = np.where(direction.flat[block] > 0, -WHITE, WHITE)
        if (yield from case.fools(straight_path(case, flipped)(radius))):
            direction = flipped
            radius = yield from _shorten(case, direction, radius, 0.02)


def _first_direction(case: Case, warm: Point | None) -> Step[Floats | None]:
    if warm is None and not case.threat.targeted:
        brighter = case.masked(np.full(case.image.shape, WHITE, np.float32))
        if (yield from case.fools(case.apply(brighter))):
            return brighter
    return (yield from find_start(case, warm))


def _shorten(case: Case, direction: Floats, radius: float, stride: float) -> Step[float]:
    return (yield from descend(case, straight_path(case, direction), radius, 0.02 * radius, stride * radius))


def _blocks(case: Case) -> Iterator[Ints]:
    depth = (len(case.free) - 1).bit_length() + 1
    for stage in count(1):
        yield from np.array_split(case.free, min(2 ** (stage % depth), len(case.free)))
