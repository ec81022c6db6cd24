"""Random changes to a few pixels or to a patch, and a search with them on labels alone."""

import math

import numpy as np

from feint.search.case import Case, Point, Search
from feint.search.credit import Credit
from feint.search.lines import approach
from feint.search.starts import find_start
from feint.threat import WHITE, Floats

_BLIND_TRIES = 30
_FAR_COLOUR = 0.9
_SHARPNESS = 3
_NEARBY_SHARE, _REACH, _SAME_COLOUR = 0.5, 2, 0.6
_DOUBT = 0.5
"""The spread of the random factor on each pixel's credit."""
_MOVE_SHARE, _JUMP_SHARE = 0.25, 0.4
_DOWNHILL_SHARE = 0.6


def random_change(case: Case, size: float) -> Floats:
    """`size` pixels, or a patch with that side, in pure colours."""
    return varied(case, np.zeros_like(case.origin), size, 1)


def varied(
    case: Case, change: Floats, size: float, share: float, slope: Floats | None = None, credit: Credit | None = None
) -> Floats:
    """A change of `size`, with about `share` of this one drawn anew.

    A `slope` favours some places and colours, and `credit` spares the pixels that do most.
    """
    size = max(1, math.floor(size))
    if case.threat.norm == "l0":
        return case.masked(_other_pixels(case, change, size, share, slope, credit or Credit()))
    return case.masked(_other_patch(case, change, size, share, slope))


def _other_pixels(case: Case, change: Floats, count: int, share: float, slope: Floats | None, credit: Credit) -> Floats:
    rng, flat, origin = case.rng, change.reshape(len(change), -1).copy(), case.origin.reshape(len(change), -1)
    used = np.flatnonzero(flat.any(axis=0))
    worth = credit.of(used) * rng.lognormal(0, _DOUBT, len(used))
    kept = min(len(used), count - max(1, round(share * count)))
    chances, centres = _chances(case, slope), None
    if len(used) and rng.random() < _NEARBY_SHARE:
        # Pixels that act together lie close together, and a good pixel may be one place or one colour off.
        centres = np.array(np.divmod(rng.choice(used, count - kept, p=worth / worth.sum()), change.shape[2]))
        nearby = np.zeros(chances.shape, bool)
        for row, column in centres.T.tolist():
            nearby[max(0, row - _REACH) : row + _REACH + 1, max(0, column - _REACH) : column + _REACH + 1] = True
        chances = chances * nearby
    flat[:, used[np.argsort(-worth)[kept:]]] = 0
    chances = chances.ravel() * ~flat.any(axis=0)
    # The largest of these keys are a weighted sample without replacement.
    keys = chances / rng.standard_exponential(len(chances), np.float32).clip(1e-9)
    new = np.argpartition(-keys, min(count - kept, len(keys)) - 1)[: count - kept]
    new = new[np.argsort(-keys[new])][: np.count_nonzero(keys[new])]
    if slope is not None:
        bright = slope.reshape(flat.shape)[:, new] > 0
    elif centres is not None and rng.random() < _SAME_COLOUR:
        offsets = np.array(np.divmod(new, change.shape[2]))[:, :, None] - centres[:, None]
        rows, columns = centres[:, np.abs(offsets).max(axis=0).argmin(axis=1)]
        bright = case.origin[:, rows, columns] + change[:, rows, columns] > WHITE / 2
    else:
        bright = rng.random((len(flat), len(new))) < _FAR_COLOUR + (1 - 2 * _FAR_COLOUR) * origin[:, new] / WHITE
    flat[:, new] = WHITE * bright - origin[:, new]
    return flat.reshape(change.shape)


def _other_patch(case: Case, change: Floats, side: int, share: float, slope: Floats | None) -> Floats:
    rng, (channels, *sides) = case.rng, change.shape
    spans = np.minimum(side, sides)
    colours = np.where(rng.random((channels, 1, 1)) < 0.5, np.float32(0), np.float32(WHITE)) * np.ones(spans, "f")
    if not change.any():
        corner = _random_corner(case, spans, slope)
        for block in (0.7, 0.5, 0.5, 0.3, 0.3):
            _paint(case, colours, block, None)
        if slope is not None:
            colours = WHITE * (slope[_window(corner, spans)] > 0).astype(np.float32)
    else:
        corner = np.minimum(np.argwhere(change.any(axis=0)).min(axis=0), sides - spans)
        colours = (case.origin + change)[_window(corner, spans)]
        if rng.random() >= _MOVE_SHARE:
            _paint(case, colours, math.sqrt(share), None if slope is None else slope[_window(corner, spans)])
        elif rng.random() < _JUMP_SHARE * 2 * share:
            corner = _random_corner(case, spans, slope)
        else:
            reach = math.ceil(share * side * rng.random())
            corner = np.clip(corner + rng.integers(-reach, reach + 1, 2), 0, sides - spans)
    moved, window = np.zeros_like(change), _window(corner, spans)
    moved[window] = colours - case.origin[window]
    return moved


def _paint(case: Case, colours: Floats, share_of_side: float, slope: Floats | None) -> None:
    """Fill a random block of the patch with one pure colour, or with the colours that `slope` asks for."""
    rng, spans = case.rng, np.array(colours.shape[1:])
    block = np.clip(np.ceil(share_of_side * spans * rng.uniform(0.4, 1.4, 2)).astype(int), 1, spans)
    window = _window(rng.integers(0, spans - block + 1), block)
    colours[window] = WHITE * (rng.random((len(colours), 1, 1)) < 0.5 if slope is None else slope[window] > 0)


def _random_corner(case: Case, spans: np.ndarray, slope: Floats | None) -> np.ndarray:
    chances = _chances(case, slope).astype(np.float64)
    centre = np.unravel_index(case.rng.choice(chances.size, p=chances.ravel() / chances.sum()), chances.shape)
    return np.asarray(np.clip(centre - spans // 2, 0, chances.shape - spans))


def _chances(case: Case, slope: Floats | None) -> Floats:
    """Of each pixel to be drawn. Without a slope the middle is favoured, where the subject mostly is."""
    if slope is None:
        rows, columns = (0.05 + np.hanning(side + 2)[1:-1].astype(np.float32) ** 2 for side in case.image.shape[1:])
        return case.masked(np.outer(rows, columns))
    gains = (case.room.corner(slope) * slope).sum(axis=0)
    return case.masked((gains / (gains.max() or 1)) ** _SHARPNESS + np.float32(1e-6))


def _window(corner: np.ndarray, spans: np.ndarray) -> tuple[slice, slice, slice]:
    return slice(None), slice(corner[0], corner[0] + spans[0]), slice(corner[1], corner[1] + spans[1])


def thin_out(case: Case, warm: Point | None = None) -> Search:
    """Keep each smaller or equally small variation that still meets the goal, as SparseEvo does (Vo et al., 2022)."""
    rng, change = case.rng, None
    for _ in range(_BLIND_TRIES if case.bound and warm is None and not case.threat.targeted else 0):
        yield case.apply(random_change(case, case.bound))
    size = 2 * (case.bound or 1)
    while change is None and warm is None and not case.threat.targeted and size < case.widest:
        if (yield from case.fools(case.apply(guess := random_change(case, size)))):
            change = guess
        size = math.ceil(1.15 * size)
    if change is None and (change := (yield from find_start(case, warm))) is None:
        return
    change = case.apply((yield from approach(case, change, max(1, 0.05 * case.size(change))))) - case.origin
    while (size := case.size(change)) > 1:
        share = size ** -rng.uniform(0.3, 1)
        smaller = max(case.bound, size - math.ceil(share * size / 2)) if rng.random() < _DOWNHILL_SHARE else size
        probe = case.apply(
            _reduced(case, change, smaller)
            if rng.random() < 0.5 and smaller < size
            else varied(case, change, smaller, share / 2)
        )
        if (yield from case.fools(probe)):
            change = probe - case.origin


def _reduced(case: Case, change: Floats, size: float) -> Floats:
    """Some of the changed pixels, at random. Those that change most are likeliest to stay."""
    kept = case.project(change * case.rng.random(change.shape[1:], np.float32) ** 2, size) != 0
    return np.where(kept, change, 0)
