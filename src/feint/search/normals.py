"""Estimating the normal of the decision boundary from labels, with probes that survive rounding."""

import math

import numpy as np

from feint.search.case import Case, Step, length, unit
from feint.search.noise import noise
from feint.threat import Floats

SAMPLES = 8
_REACH = 0.4
_MEMORY = 0.5
_STACK_VALUES = 2**14


def probe_spread(case: Case, change: Floats) -> float:
    """How far a probe moves each value: in proportion to `change`, but at least one level."""
    return max(1.0, _REACH * length(change) / math.sqrt(len(case.free)))


class Normals:
    """The normals along one walk. Estimate t takes `samples`·√t probes, and keeps a part of those before it."""

    def __init__(self, case: Case, samples: int, frequencies: int | None) -> None:
        self._case, self._samples, self._frequencies = case, samples, frequencies
        self._steps, self._sum = 0, np.zeros_like(case.origin)

    def estimate(self, change: Floats) -> Step[Floats]:
        """The unit normal, towards the goal, at a change on the boundary."""
        self._steps += 1
        fresh = yield from self._sample(change, round(self._samples * math.sqrt(self._steps)))
        self._sum = _MEMORY * self._sum + fresh
        return unit(self._sum)

    def _sample(self, change: Floats, samples: int) -> Step[Floats]:
        case, spread = self._case, probe_spread(self._case, change)
        signed, total, votes = np.zeros_like(change), np.zeros_like(change), 0.0
        stack = max(1, _STACK_VALUES // change.size)
        for done in range(0, samples, stack):
            offsets = noise(case, min(stack, samples - done), self._frequencies)
            answers = yield case.apply(change + spread * offsets)
            signs = np.where(answers.meet(case.goal, case.threat.targeted), 1, -1).astype(np.float32)
            signed += np.tensordot(signs, offsets, 1)
            total += offsets.sum(axis=0)
            votes += float(signs.sum())
        # Taking out the mean answer lowers the variance, unless all the answers agree.
        return unit(signed if abs(votes) == samples else signed - votes / samples * total)
