"""A local model whose batches are shared out among the ranks, each of which holds a copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feint import ranks
from feint.targets.base import Target
from feint.targets.conventions import Convention
from feint.targets.local import join_outputs
from feint.threat import Pixels


class SharedTarget(Target):
    """Rank 0's view. `own` is its copy, already prepared."""

    def __init__(self, own: Target) -> None:
        self.name, self.digest, self.fit, self.class_names = own.name, own.digest, own.fit, own.class_names
        self.own, self.audited_names, self.code_digest = own, own.audited_names, own.code_digest
        self.choice, self.class_numbers = own.choice, own.class_numbers
        self.batch_size = own.batch_size * ranks.count()
        ranks.take_errands(own.predict)

    def predict(self, pixels: Pixels) -> NDArray[Any]:
        answers = join_outputs(ranks.send_errand(np.array_split(pixels, min(len(pixels), ranks.count()))))
        self.choice, self.class_numbers = self.own.choice, self.own.class_numbers
        return answers

    def other_conventions(self, channels: int) -> list[Convention]:
        return self.own.other_conventions(channels)

    def predict_with(self, pixels: Pixels, convention: Convention) -> NDArray[Any]:
        return self.own.predict_with(pixels, convention)
