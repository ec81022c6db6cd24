"""Reading a model's raw output as labels and log-probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from feint.answers import ABSTAINED, INVALID, Answers
from feint.errors import InputError, ModelError
from feint.threat import Access, Bools, Floats

Kind = Literal["labels", "one-hot", "logits", "probabilities", "sigmoid", "logit"]
"""Log-softmax counts as logits. `sigmoid` and `logit` are one number for two classes."""

_SUM_SLACK = 0.05  # servers round their probabilities
_ABOVE_ONE = 1.001
_MOST_CLASSES = 2**31


@dataclass
class OutputReader:
    """The kind of output and the number of classes are settled by the first replies, and hold for the run."""

    access: Access | None = None
    classes: int | None = None
    kind: Kind | None = None
    threshold: float = 0.5

    def in_doubt(self, output: NDArray[Any]) -> bool:
        """Whether more replies might settle the kind differently: 1.0 may be a class or a saturated score."""
        if self.kind is not None or output.dtype.kind != "f":
            return False
        values, known = _table(output)
        return values.shape[1] == 1 or not _telling(values, known).any() or _is_one_hot(values, known)

    def settle(self, outputs: Sequence[NDArray[Any]]) -> None:
        """Decide the kind from these outputs together."""
        tables = [_table(output) for output in outputs]
        tables = [(values[rows], known[rows]) for values, known in tables if (rows := _telling(values, known)).any()]
        if not tables:
            return
        if len(widths := {values.shape[1] for values, _ in tables}) > 1:
            raise ModelError(f"the model's answers differ in length: {sorted(widths)}")
        values, known = (np.concatenate(parts) for parts in zip(*tables, strict=True))
        kind = _single_kind(values[:, 0]) if values.shape[1] == 1 else _vector_kind(values, known)
        if kind == "labels" and self.classes and values.max() >= self.classes:
            raise InputError(f"the model answers with class {values.max():.0f}, but there are {self.classes} classes")
        classes = self.classes if kind == "labels" else max(2, values.shape[1])
        if self.classes and classes != self.classes:
            raise InputError(f"the model's output has {classes} classes, but {self.classes} are given or named")
        if kind in ("labels", "one-hot") and self.access == "scores":
            raise InputError("the attack or --access asks for scores, but the model returns only labels")
        self.kind, self.classes = kind, classes
        self.access = "label" if kind in ("labels", "one-hot") else self.access or "scores"

    def check(self, output: NDArray[Any], count: int) -> None:
        """Refuse an output that is not one row of numbers for each of `count` images."""
        if output.ndim == 0 or len(output) != count or not output.size:
            raise ModelError(f"the model answered {count} images with an array of shape {output.shape}")
        if output.dtype.kind not in "biuf" or sum(size > 1 for size in output.shape[1:]) > 1:
            raise (ModelError if self.kind else InputError)(
                f"the model returns {output.dtype} of shape {output.shape[1:]} for an image, not a label or a row"
                " of scores; if it has several outputs, choose one with --output"
            )

    def read(self, output: NDArray[Any], count: int) -> Answers:
        self.check(output, count)
        if self.kind is None:
            self.settle([output])
        values, known = _table(output)
        answered = known.any(axis=1)
        telling = _telling(values, known)
        if not telling.any():
            return self.blank(np.where(answered, INVALID, ABSTAINED))
        width = 1 if self.kind in ("labels", "sigmoid", "logit") else self.classes
        if values.shape[1] != width:
            raise ModelError(f"the model answered with {values.shape[1]} numbers for an image, and before with {width}")
        with np.errstate(all="ignore"):
            labels, scores = self._interpret(values, known)
        labels = np.where(telling, labels, np.where(answered, INVALID, ABSTAINED))
        if scores is None or self.access == "label":
            return Answers(labels)
        return Answers(labels, np.where(known & (labels >= 0)[:, None], scores, np.nan).astype(np.float32))

    def blank(self, labels: NDArray[np.int64]) -> Answers:
        """Abstentions and invalid answers, in the form of the others."""
        if self.access != "scores" or not self.classes or not self.kind:
            return Answers(labels)
        return Answers(labels, np.full((len(labels), self.classes), np.nan, np.float32))

    def _interpret(self, values: Floats, known: Bools) -> tuple[NDArray[np.int64], Floats | None]:
        if self.kind == "labels":
            return self._labels(values[:, 0]), None
        if self.kind in ("sigmoid", "logit"):
            return self._two_classes(values[:, 0])
        if self.kind == "logits":
            ranked = np.where(known, values, -np.inf)
            if self.access == "label":
                return ranked.argmax(axis=1), None
            shifted = ranked - ranked.max(axis=1, keepdims=True)
            return ranked.argmax(axis=1), shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        shares = np.where(known, values, 0)
        top = shares.max(axis=1)
        valid = (shares.min(axis=1) >= 0) & (top <= _ABOVE_ONE)
        if self.kind == "one-hot":
            valid &= (shares == 1).sum(axis=1) <= 1
        labels = np.where(valid, np.where(top > 0, shares.argmax(axis=1), ABSTAINED), INVALID)
        return labels, None if self.access == "label" else np.log(shares)

    def _labels(self, values: Floats) -> NDArray[np.int64]:
        if self.classes == 2:
            # A sigmoid that was saturated on all of the first images.
            values = np.where((values > 0) & (values < 1), _reaches(values, self.threshold), values)
        valid = (values == np.floor(values)) & (values < (self.classes or _MOST_CLASSES))
        return np.where(valid, np.maximum(values, ABSTAINED), INVALID).astype(np.int64)

    def _two_classes(self, values: Floats) -> tuple[NDArray[np.int64], Floats]:
        """The scores are shifted so that the two classes tie at the threshold."""
        tie = np.log(self.threshold / (1 - self.threshold))
        if self.kind == "logit":
            lead, labels = values - tie, (values >= tie).astype(np.int64)
        else:
            lead = np.log(values) - np.log1p(-values) - tie
            labels = np.where((values >= 0) & (values <= 1), _reaches(values, self.threshold), INVALID)
        return labels, -np.logaddexp(0, np.stack([lead, -lead], axis=1))


def _table(output: NDArray[Any]) -> tuple[Floats, Bools]:
    """A row of numbers for each image, and which of them the reply held."""
    rows = output.reshape(len(output), -1)
    return np.ma.getdata(rows).astype(np.float64), ~np.ma.getmaskarray(rows)


def _telling(values: Floats, known: Bools) -> Bools:
    """The rows with a finite top value. NaN anywhere makes the top NaN."""
    telling: Bools = np.isfinite(np.where(known, values, -np.inf).max(axis=1))
    return telling


def _reaches(shares: Floats, threshold: float) -> Bools:
    """In float32, where a model's 0.7 is a little under the user's."""
    return shares.astype(np.float32) >= np.float32(threshold)


def _is_one_hot(values: Floats, known: Bools) -> bool:
    return bool(known.all() and ((values == 0) | (values == 1)).all())


def _single_kind(values: Floats) -> Kind:
    if (values == np.floor(values)).all():
        return "labels"
    return "sigmoid" if values.min() >= 0 and values.max() <= 1 else "logit"


def _vector_kind(values: Floats, known: Bools) -> Kind:
    if _is_one_hot(values, known) and (values.sum(axis=1) <= 1).all():
        # All zeros alone might be logits as well, but one class each is a label.
        return "one-hot" if values.any() else "logits"
    shares = np.where(known, values, 0)
    sums = shares.sum(axis=1)
    whole = (np.abs(sums - 1) <= _SUM_SLACK) | (sums == 0) | ~known.all(axis=1)
    return "probabilities" if shares.min() >= 0 and shares.max() <= _ABOVE_ONE and whole.all() else "logits"
