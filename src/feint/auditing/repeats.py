"""Asking about an image again: how often that is allowed, and what counts as another answer."""

from dataclasses import dataclass

import numpy as np

from feint.answers import INVALID, Answers
from feint.threat import Bools

JITTER = 0.02
"""Log-probabilities that move by less than this, plus JITTER_SHARE of their size, are float jitter."""
JITTER_SHARE = 0.002
MOST_REPEATS = 24
_MOST_FOR_RANDOMNESS = 16
_MOST_ON_RESUME = 4


@dataclass(frozen=True)
class Allowance:
    """The queries for each check: clean images again, the first successes again, and each resume."""

    clean: int
    successes: int
    resume: int

    @classmethod
    def of(cls, budget: int, images: int) -> "Allowance":
        total = min(_MOST_FOR_RANDOMNESS, budget * 3 // 100, (budget - images) // 4)
        clean = -(-total // 4)
        return cls(clean, total - clean, min(_MOST_ON_RESUME, -(-total // 2)))

    def on_resume(self, checks_so_far: int) -> int:
        """Once the checks are used up it is still one, since no check would let another model into the run."""
        return min(self.resume, max(1, MOST_REPEATS - self.successes - checks_so_far))


def differ(before: Answers, after: Answers) -> Bools:
    """Whether each answer changed by more than jitter. An invalid answer tells nothing."""
    changed = before.labels != after.labels
    if before.scores is not None and after.scores is not None:
        rows = np.arange(len(before))
        with np.errstate(invalid="ignore"):
            moves = np.abs(before.scores - after.scores)
            moved = np.isfinite(moves) & (moves > JITTER + JITTER_SHARE * np.abs(before.scores))
            lead = before.scores[rows, before.labels.clip(0)] - before.scores[rows, after.labels.clip(0)]
        near_tie = (lead <= 2 * JITTER) & (before.labels >= 0) & (after.labels >= 0)
        changed = moved.any(axis=1) | (changed & ~near_tie)
    differing: Bools = changed & (before.labels != INVALID) & (after.labels != INVALID)
    return differing
