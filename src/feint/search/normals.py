"""Estimating the normal of the decision boundary from labels, with probes that survive rounding."""

import math
from functools import cache

import numpy as np

from feint.search.case import Case, Step, length, unit
from feint.threat import Floats

_STACK_VALUES = 2**14
_LEAST_SPREAD = 1.0


def noise(case: Case, count: int, detail: float = 1.0) -> Floats:
    """Random changes of about one level a value, from the lowest `detail` share of each axis's frequencies."""
    channels, height, width = case.image.shape
    if detail >= 1:
        return case.masked(case.rng.standard_normal((count, channels, height, width), np.float32))
    rows, columns = _cosines(height, detail), _cosines(width, detail)
    weights = case.rng.standard_normal((count, channels, len(rows), len(columns)), np.float32)
    return case.masked(rows.T @ weights @ columns)


@cache
def _cosines(side: int, detail: float) -> Floats:
    """The first rows of the DCT basis, scaled so that a random sum of them has unit variance."""
    count = min(side, max(4, round(side * detail)))
    waves = np.cos(np.pi * np.arange(count)[:, None] * (np.arange(side) + 0.5) / side)
    return np.asarray(waves / np.sqrt(count * np.square(waves).mean(axis=1, keepdims=True)), np.float32)


def probe_spread(case: Case, change: Floats, reach: float) -> float:
    """The levels a value that make a probe `reach` times as long as `change`, but never too few for the grid."""
    return max(_LEAST_SPREAD, reach * length(change) / math.sqrt(len(case.free)))


def estimate_normal(case: Case, change: Floats, samples: int, spread: float, detail: float = 1.0) -> Step[Floats]:
    """The unit normal at a change on the boundary, towards the goal."""
    signed, total, votes = np.zeros_like(change), np.zeros_like(change), 0.0
    stack = max(1, _STACK_VALUES // change.size)
    for done in range(0, samples, stack):
        offsets = spread * noise(case, min(stack, samples - done), detail)
        answers = yield case.apply(change + offsets)
        signs = np.where(answers.meet(case.goal, case.threat.targeted), 1, -1).astype(np.float32)
        signed += np.tensordot(signs, offsets, 1)
        total += offsets.sum(axis=0)
        votes += float(signs.sum())
    # Taking out the mean answer lowers the variance, unless all the answers agree.
    return unit(signed if abs(votes) == samples else signed - votes / samples * total)
