"""Queries under another preprocessing. They are charged like any other, but not kept: they are another model's."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from feint.answers import INVALID
from feint.errors import FeintError
from feint.images.photos import RealPath
from feint.oracle.journal import Journal
from feint.oracle.ledger import NOBODY, Ledger
from feint.oracle.outputs import OutputReader
from feint.targets import Target
from feint.targets.conventions import Convention
from feint.threat import Ints, Pixels


@dataclass(frozen=True)
class Trials:
    target: Target
    path: RealPath
    ledger: Ledger
    journal: Journal
    reader: OutputReader
    stage: str

    def labels(self, pixels: Pixels, convention: Convention) -> Ints:
        """INVALID where the budget runs out, or the model cannot take such input."""
        labels, reader = np.full(len(pixels), INVALID), replace(self.reader, access="label")
        pixels = pixels[: self.ledger.remaining]
        with suppress(FeintError), np.errstate(all="ignore"):
            for start in range(0, len(pixels), self.target.batch_size):
                batch = pixels[start : start + self.target.batch_size]
                self.ledger.reserve(np.full(len(batch), NOBODY), self.stage)
                output = self.target.predict_with(self.path(batch), convention)
                self.journal.count(self.stage, answered=len(batch))
                labels[start : start + len(batch)] = reader.read(output, len(batch)).labels
        return labels
