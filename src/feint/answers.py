"""What a model said about a batch of images, and how near that is to the attacker's goal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

ABSTAINED = -1
"""The model declined to classify the image. It has not been fooled."""
INVALID = -2
"""The answer was NaN or otherwise meaningless. It shows neither a weakness nor robustness."""
TIED = -3
"""Several classes share the top score, as rounding makes. The model has not been fooled."""

_Ints = NDArray[np.int64]
_Flags = NDArray[np.bool_]
_Scores = NDArray[np.float32]


@dataclass(frozen=True)
class Answers:
    """`labels` has a class, ABSTAINED, INVALID or TIED for each image.

    `scores` has log-probabilities, N × classes, or is None with labels only. NaN marks a class that
    a top-k reply left out, and −inf a probability of exactly 0.
    """

    labels: _Ints
    scores: _Scores | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | NDArray[Any]) -> Answers:
        return Answers(self.labels[rows], None if self.scores is None else self.scores[rows])

    @classmethod
    def join(cls, parts: Sequence[Answers]) -> Answers:
        scores = [part.scores for part in parts if part.scores is not None]
        return cls(np.concatenate([part.labels for part in parts]), np.concatenate(scores) if scores else None)

    def meet(self, goals: _Ints | int, targeted: bool) -> _Flags:
        """Whether each answer is the class to reach (targeted), or any class but the one to leave."""
        met = self.labels == goals if targeted else (self.labels != goals) & (self.labels >= 0)
        return np.asarray(met)

    def margins(self, goals: _Ints | int, targeted: bool) -> _Scores:
        """How far each answer is from the goal, in log-odds: negative once it is met.

        The margin is +inf where the scores do not tell: left out, saturated, abstained or invalid.
        A tie never has a negative margin.
        """
        assert self.scores is not None
        rows, others = np.arange(len(self)), self.scores.copy()
        own = others[rows, goals]
        others[rows, goals] = -np.inf
        with np.errstate(invalid="ignore"):
            lead = own - np.fmax.reduce(others, axis=1)
        margins = -lead if targeted else lead
        unknown = np.where(self.meet(goals, targeted), -np.inf, np.inf)
        tied = self.labels == TIED
        margins = np.where(tied, np.maximum(margins, 0), margins)
        return np.where(np.isfinite(margins) & ((self.labels >= 0) | tied), margins, unknown).astype(np.float32)
