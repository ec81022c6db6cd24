"""Stands between an attack and the oracle, the judge and the journal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feint.answers import Answers
from feint.auditing.confirmation import Confirmer
from feint.auditing.progress import ProgressBar
from feint.judge import Judge
from feint.oracle import NOBODY, Journal, Oracle
from feint.threat import Bools, Floats, Ints, Pixels


@dataclass(frozen=True)
class AuditDesk:
    oracle: Oracle
    judge: Judge
    confirmer: Confirmer
    journal: Journal
    attacked: Bools
    shape: tuple[int, ...]
    bar: ProgressBar

    def ask(self, pixels: Pixels, owners: Ints | None, stage: str) -> Answers:
        if pixels.dtype != np.uint8 or pixels.shape[1:] != self.shape:
            raise ValueError(f"a query is uint8 of shape (N, *{self.shape}), not {pixels.dtype} of {pixels.shape}")
        owners = np.full(len(pixels), NOBODY) if owners is None else np.asarray(owners, np.int64)
        if owners.shape != (len(pixels),) or ((owners < NOBODY) | (owners >= len(self.attacked))).any():
            raise ValueError("give one owner, the index of an audited image, for each query")
        answers = self.oracle.ask(pixels, np.where(self.attacked[owners], owners, NOBODY), stage)
        # An attack that took a fluke for a success would give the image up.
        for image, (example, dissent) in self.confirmer.review().items():
            rows = [row for row in np.flatnonzero(owners == image) if np.array_equal(pixels[row], example)]
            answers.labels[rows] = dissent.labels
            if answers.scores is not None:
                answers.scores[rows] = dissent.scores
        self.tick(stage)
        return answers

    def spent(self) -> int:
        """Without the repeats of successes, which are paid from what `remaining` already leaves out."""
        return self.oracle.total - self.confirmer.spent

    def remaining(self) -> int:
        return self.oracle.remaining

    def charges(self) -> Ints:
        charges = np.zeros(len(self.attacked), np.int64)
        charges[list(self.oracle.charges)] = list(self.oracle.charges.values())
        return charges

    def levels(self) -> Floats:
        return self.judge.levels.copy()

    def example(self, image: int) -> Pixels:
        return self.judge.example(int(image))

    def note(self, section: str, values: dict[str, Any]) -> None:
        self.journal.note(section, values)

    def tick(self, activity: str | None) -> None:
        self.bar.show(activity, self.oracle.total, len(self.judge.successes))
        self.oracle.check_time()
