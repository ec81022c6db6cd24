"""RayS (Chen and Gu, 2020), with ADBA's approximate boundary (Wang et al., 2025). Labels only, L∞."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from feint.search.case import Case, Point, Search, Step
from feint.search.lines import straight_path
from feint.search.noise import stripes
from feint.search.starts import find_start
from feint.threat import WHITE, Floats, Ints

_LEAST_STRIDE, _MOST_STRIDE = 0.005, 0.3
_STRIPE_TRIES = 2
_STRIPE_LEAD = 0.4


def rays(case: Case, warm: Point | None = None) -> Search:
    """Flip blocks of a direction, coarse to fine, and keep each flip that still meets the goal.

    The probe at a radius is the direction clipped to it. So a direction of ±255 is RayS's sign vector, and the
    change to a start point is a direction too.
    """
    ray = yield from _first_ray(case, warm)
    if ray is None:
        return
    for block in _blocks(case):
        flipped = ray.direction.copy()
        flipped.flat[block] = np.where(flipped.flat[block] > 0, -WHITE, WHITE)
        if (yield from _fools_at(case, flipped, ray.radius)):
            ray.direction = flipped
            yield from _shorten(case, ray)


@dataclass
class _Ray:
    """`radius` is known to meet the goal, and the boundary is likely within a share `stride` below it."""

    direction: Floats
    radius: float
    stride: float = 0.1


def _fools_at(case: Case, direction: Floats, radius: float) -> Step[bool]:
    return case.fools(straight_path(case, direction)(radius))


def _shorten(case: Case, ray: _Ray) -> Step[None]:
    """Step inwards until the first failure, with no binary search. The stride follows the recent gains."""
    while True:
        radius = ray.radius * (1 - ray.stride)
        if ray.radius > case.bound > radius * (1 - ray.stride):
            radius = case.bound
        if not (yield from _fools_at(case, ray.direction, radius)):
            ray.stride = max(_LEAST_STRIDE, 0.8 * ray.stride)
            return
        ray.radius, ray.stride = radius, min(_MOST_STRIDE, 1.5 * ray.stride)


def _first_ray(case: Case, warm: Point | None) -> Step[_Ray | None]:
    cold = warm is None and not case.threat.targeted
    brighter = case.masked(np.full(case.image.shape, WHITE, np.float32))
    direction = (
        brighter if cold and (yield from _fools_at(case, brighter, WHITE)) else (yield from find_start(case, warm))
    )
    if direction is None:
        return None
    ray = yield from _measure(case, direction, case.size(direction))
    # Flips never smooth stripes out again, so they must be far ahead to be worth starting from.
    for _ in range(_STRIPE_TRIES if cold else 0):
        rival, radius = WHITE * stripes(case), max(case.bound, _STRIPE_LEAD * ray.radius)
        if (yield from _fools_at(case, rival, radius)):
            ray = yield from _measure(case, rival, radius)
    return ray


def _measure(case: Case, direction: Floats, radius: float) -> Step[_Ray]:
    """Halve the radius while that works, and then take shorter steps."""
    path = straight_path(case, direction)
    while radius >= 2 and (yield from case.fools(path(half := max(radius / 2, case.bound)))) and half < radius:
        radius = half
    ray = _Ray(direction, radius, 0.15)
    yield from _shorten(case, ray)
    return ray


def _blocks(case: Case) -> Iterator[Ints]:
    values = len(case.free)
    for stage in count():
        parts = min(values, 2 ** (1 + stage % values.bit_length()))
        for part in range(parts):
            yield case.free[part * values // parts : (part + 1) * values // parts]
