"""Square Attack (Andriushchenko et al., 2020): random search, one square at a time. Scores, L∞ or L2."""

import math
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, partial
from itertools import count

import numpy as np

from feint.search.case import Case, Point, Search, length, unit
from feint.search.noise import signs, stripes
from feint.search.scores import Climb, follow_scores
from feint.threat import WHITE, Floats

_Window = tuple[slice, slice, slice]

SHARES = {"linf": 0.15, "l2": 0.6}
_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
_REDRAWS = 10


def square(case: Case, warm: Point | None = None, *, share: float | None = None) -> Search:
    """`share` is the part of the image that the first squares cover."""
    climb = _climb_linf if case.threat.norm == "linf" else _climb_l2
    return follow_scores(case, partial(climb, case, _sides(case, share or SHARES[case.threat.norm])), warm)


def _sides(case: Case, share: float) -> Iterator[int]:
    area = share * len(case.free) / len(case.image)
    for step in count():
        side = round(math.sqrt(area / 2 ** bisect_left(_HALVINGS, step)))
        # Single pixels soon run out of moves, so larger squares are mixed in with them.
        yield side if side > 1 else 1 + int(case.rng.random() ** 3 * (math.sqrt(area) + 1))


def random_window(case: Case, side: int) -> _Window:
    """A square around a random pixel that may change, moved or cut to fit the image."""
    _, height, width = case.image.shape
    row, column = divmod(int(case.free[case.rng.integers(len(case.free))]) % (height * width), width)
    top, left = max(0, min(row - side // 2, height - side)), max(0, min(column - side // 2, width - side))
    return slice(None), slice(top, top + side), slice(left, left + side)


def _climb_linf(case: Case, sides: Iterator[int], radius: float, first: Floats | None) -> Climb:
    reach = np.uint8(min(WHITE, math.floor(radius)))
    darkest, lightest = np.maximum(case.image, reach) - reach, np.minimum(case.image, WHITE - reach) + reach
    if case.threat.mask is not None:
        darkest, lightest = (np.where(case.threat.mask, side, case.image) for side in (darkest, lightest))
    best = case.within(radius * stripes(case) if first is None else first, radius)
    lowest = yield best
    for side in sides:
        for _ in range(_REDRAWS):
            window = random_window(case, side)
            patch = np.where(case.rng.random((len(best), 1, 1)) < 0.5, darkest[window], lightest[window])
            if patch.tobytes() != best[window].tobytes():
                break
        probe = best.copy()
        probe[window] = patch
        if (value := (yield probe)) <= lowest:
            best, lowest = probe, value


def _climb_l2(case: Case, sides: Iterator[int], radius: float, first: Floats | None) -> Climb:
    """Each step empties one window, and spends what that frees on a bump in another."""
    best = case.feasible(radius * unit(case.masked(_tiled_bumps(case) if first is None else first)))
    lowest = yield case.within(best, radius)
    for side in sides:
        filled, emptied = random_window(case, max(3, side)), random_window(case, max(3, side))
        patch: Floats = unit(case.masked(_bump_at(case, filled))[filled]) + unit(best[filled])
        change = best.copy()
        change[emptied] = change[filled] = 0
        spare = math.sqrt(max(0.0, radius**2 - length(change) ** 2))
        # Black and white pixels cut off part of a bump, so what is left of it is stretched once more.
        for _ in range(2):
            change[filled] = spare * unit(patch)
            change = case.feasible(change)
            patch = change[filled]
        if (value := (yield case.within(change, radius))) <= lowest:
            best, lowest = change, value


def _tiled_bumps(case: Case) -> Floats:
    _, height, width = case.image.shape
    side = max(2, max(height, width) // 5)
    change = np.zeros_like(case.origin)
    for top in range(0, height, side):
        for left in range(0, width, side):
            change += _bump_at(case, (slice(None), slice(top, top + side), slice(left, left + side)))
    return change


def _bump_at(case: Case, window: _Window) -> Floats:
    change = np.zeros_like(case.origin)
    channels, height, width = change[window].shape
    bump = _bump(height, width) if case.rng.random() < 0.5 else _bump(width, height).T
    change[window] = bump * signs(case, channels, 1, 1)
    return change


@cache
def _bump(height: int, width: int) -> Floats:
    """The paper's η: a peak above a trough, each falling off in square rings."""

    def peak(rows: int) -> Floats:
        rings = np.maximum.outer(np.abs(np.arange(rows) - rows // 2), np.abs(np.arange(width) - width // 2))
        heights = np.cumsum(1 / np.arange(max(rows, width) // 2 + 1, 0, -1) ** 2)[::-1]
        return unit(heights[rings])

    return unit(np.concatenate([peak(height // 2), -peak(height - height // 2)])).astype(np.float32)
