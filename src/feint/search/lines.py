"""Finding the decision boundary along a path, with labels only."""

from collections.abc import Callable

from feint.search.case import Case, Step
from feint.threat import Floats, Pixels

Path = Callable[[float], Pixels]
"""The probe at each distance from the image."""


def straight_path(case: Case, change: Floats) -> Path:
    """The projections of `change` onto ever smaller balls of the threat's norm."""
    if case.threat.constraint.whole:
        return lambda distance: case.apply(case.project(change, distance))
    heading = change / (case.size(change) or 1.0)
    return lambda distance: case.within(change, distance) if distance == case.bound else case.apply(heading * distance)


def descend(case: Case, path: Path, high: float, tolerance: float, stride: float | None = None) -> Step[float]:
    """The least distance at which the path meets the goal, given that it does at `high`.

    Strides double until one overshoots, and then the search bisects. Nothing under the bound is tried before the
    bound itself, where success is likeliest.
    """
    low, stride = 0.0, stride or high
    while high - low > tolerance or low < case.bound < high:
        distance = max(high - stride, (low + high) / 2)
        if low < case.bound < high and distance < case.bound + tolerance:
            distance = case.bound
        if (yield from case.fools(path(distance))):
            high, stride = distance, 2 * stride
        else:
            low = distance
    return high


def approach(case: Case, change: Floats, tolerance: float, stride: float = 0.5) -> Step[Floats]:
    """Shorten a change that meets the goal until it is on the boundary. `stride` is a share of its size."""
    path, size = straight_path(case, change), case.size(change)
    distance = yield from descend(case, path, size, tolerance, stride * size)
    return case.project(change, distance)
