"""Random changes for searches to try. All keep to the mask."""

from functools import cache

import numpy as np

from feint.search.case import Case
from feint.threat import Floats

_FEWEST_FREQUENCIES, _MOST_FREQUENCIES = 4, 56


def signs(case: Case, *shape: int) -> Floats:
    return np.where(case.rng.random(shape) < 0.5, np.float32(-1), np.float32(1))


def stripes(case: Case) -> Floats:
    """Vertical stripes of ±1, one pixel wide, to which convolutional networks are sensitive."""
    channels, _, width = case.image.shape
    return case.masked(np.ones_like(case.origin) * signs(case, channels, 1, width))


def noise(case: Case, count: int, frequencies: int | None) -> Floats:
    """Changes of about one level a value, made of the lowest `frequencies` along each axis (by default half)."""
    channels, height, width = case.image.shape
    rows, columns = _cosines(height, frequencies), _cosines(width, frequencies)
    weights = case.rng.standard_normal((count, channels, len(rows), len(columns)), np.float32)
    return case.masked(rows.T @ weights @ columns)


@cache
def _cosines(side: int, frequencies: int | None) -> Floats:
    """The first rows of the DCT basis, scaled so that a random sum of them has unit variance."""
    count = min(side, frequencies or int(np.clip(side // 2, _FEWEST_FREQUENCIES, _MOST_FREQUENCIES)))
    waves = np.cos(np.pi * np.arange(count)[:, None] * (np.arange(side) + 0.5) / side)
    return np.asarray(waves / np.sqrt(count * np.square(waves).mean(axis=1, keepdims=True)), np.float32)
