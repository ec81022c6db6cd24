"""Reading a model's raw output as labels and log-probabilities."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from feint.answers import ABSTAINED, INVALID, Answers
from feint.errors import InputError, ModelError
from feint.threat import Access

Kind = Literal["labels", "logits", "probabilities"]


@dataclass
class OutputReader:
    """The kind of output and the number of classes are settled by the first reply, and hold for the run."""

    access: Access | None = None
    classes: int | None = None
    kind: Kind | None = None

    def read(self, output: NDArray[Any], count: int) -> Answers:
        if output.ndim == 0 or len(output) != count:
            raise ModelError(f"the model answered {count} images with an array of shape {output.shape}")
        output = output.reshape(count, -1)
        if self.kind is None:
            self._settle(output)
        if self.kind == "labels":
            labels = output[:, 0].astype(np.int64)
            return Answers(np.where(labels < 0, ABSTAINED, labels))
        valid = ~np.isnan(output).any(axis=1)
        labels = np.where(valid, output.argmax(axis=1), INVALID)
        if self.access == "label":
            return Answers(labels)
        with np.errstate(divide="ignore", invalid="ignore"):
            if self.kind == "probabilities":
                return Answers(labels, np.log(output).astype(np.float32))
            shifted = output - output.max(axis=1, keepdims=True)
            return Answers(labels, (shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))).astype(np.float32))

    def _settle(self, output: NDArray[Any]) -> None:
        if output.shape[1] == 1:
            if self.access == "scores":
                raise InputError("the attack or --access asks for scores, but the model returns only labels")
            self.kind, self.access = "labels", "label"
            return
        probabilities = output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=1e-2)
        self.kind = "probabilities" if probabilities else "logits"
        self.access, self.classes = self.access or "scores", output.shape[1]
