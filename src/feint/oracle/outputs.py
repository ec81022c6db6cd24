"""Reading a model's raw output as labels and log-probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from feint.answers import ABSTAINED, INVALID, TIED, Answers
from feint.errors import InputError, ModelError
from feint.targets.choice import MULTI_LABEL_ADVICE
from feint.targets.probabilities import ABOVE_ONE, INT8, PLAIN, UINT8, Encoding, are_shares, find_encoding
from feint.threat import Access, Bools, Floats

Kind = Literal["labels", "one-hot", "logits", "probabilities", "sigmoids", "sigmoid", "logit"]
"""Log-softmax counts as logits. `sigmoid` and `logit` are one number for two classes. Of independent
`sigmoids`, the highest is the answer."""

_FEWEST_TO_CALL_SIGMOIDS = 8
"""Fewer logits than this may all lie in [0, 1] by chance."""
_MOST_CLASSES = 2**31
_BACKGROUND_ADVICE = {
    1: "; if its first class is a background, add that as the first line of --classes FILE",
    -1: "; if --classes FILE starts with a background class, remove that line",
}


@dataclass
class OutputReader:
    """The kind of output and the number of classes are settled by the first replies, and hold for the run."""

    access: Access | None = None
    classes: int | None = None
    kind: Kind | None = None
    threshold: float = 0.5
    zero: float = PLAIN.zero
    unit: float = PLAIN.unit
    """How quantised probabilities are written."""
    takes_top_sigmoid: bool = False
    """Whether several independent sigmoids are read by the highest, rather than refused."""

    def in_doubt(self, output: NDArray[Any]) -> bool:
        """Whether more replies might settle the kind differently: 1.0 may be a class or a saturated score."""
        if self.kind is not None or (output.dtype.kind != "f" and output.dtype.itemsize > 1):
            return False
        values, known = _table(output)
        if values.shape[1] == 1 or not (telling := _telling(values, known)).any() or _is_one_hot(values, known):
            return True
        # A few logits may lie in [0, 1].
        return are_shares(values[telling]) and find_encoding(values[telling], known[telling]) is None

    def settle(self, outputs: Sequence[NDArray[Any]]) -> None:
        """Decide the kind from these outputs together."""
        tables = [_table(output) for output in outputs]
        tables = [(values[rows], known[rows]) for values, known in tables if (rows := _telling(values, known)).any()]
        if not tables:
            return
        if len(widths := {values.shape[1] for values, _ in tables}) > 1:
            raise ModelError(f"the model's answers differ in length: {sorted(widths)}")
        values, known = (np.concatenate(parts) for parts in zip(*tables, strict=True))
        if values.shape[1] == 1:
            kind, encoding = self._single_kind(values[:, 0], {output.dtype.type for output in outputs})
        else:
            kind, encoding = self._vector_kind(values, known)
        if kind == "labels" and self.classes and values.max() >= self.classes:
            raise InputError(f"the model answers with class {values.max():.0f}, but there are {self.classes} classes")
        classes = self.classes if kind == "labels" else max(2, values.shape[1])
        if classes and self.classes and classes != self.classes:
            advice = _BACKGROUND_ADVICE.get(classes - self.classes, "")
            raise InputError(f"the model's output has {classes} classes, but {self.classes} are given or named{advice}")
        if kind in ("labels", "one-hot") and self.access == "scores":
            raise InputError("the attack or --access asks for scores, but the model returns only labels")
        self.kind, self.classes, (self.zero, self.unit) = kind, classes, encoding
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
            labels, scores = self._interpret(Encoding(self.zero, self.unit).decode(values), known)
        labels = np.where(telling, labels, np.where(answered, INVALID, ABSTAINED))
        if scores is None or self.access == "label":
            return Answers(labels)
        scored = (labels >= 0) | (labels == TIED)
        return Answers(labels, np.where(known & scored[:, None], scores, np.nan).astype(np.float32))

    def blank(self, labels: NDArray[np.int64]) -> Answers:
        """Abstentions and invalid answers, in the form of the others."""
        if self.access != "scores" or not self.classes or not self.kind:
            return Answers(labels)
        return Answers(labels, np.full((len(labels), self.classes), np.nan, np.float32))

    def _single_kind(self, values: Floats, types: set[type]) -> tuple[Kind, Encoding]:
        # An 8-bit number that is no label of a model with two classes is its quantised sigmoid.
        if types == {np.int8} and self.classes in (None, 2) and values.min() < ABSTAINED:
            return "sigmoid", INT8
        if types == {np.uint8} and values.max() >= {None: 128, 2: 2}.get(self.classes, np.inf):
            return "sigmoid", UINT8
        if (values == np.floor(values)).all():
            return "labels", PLAIN
        return "sigmoid" if values.min() >= 0 and values.max() <= 1 else "logit", PLAIN

    def _vector_kind(self, values: Floats, known: Bools) -> tuple[Kind, Encoding]:
        if _is_one_hot(values, known) and (values.sum(axis=1) <= 1).all():
            # All zeros alone might be logits as well, but one class each is a label.
            return "one-hot" if values.any() else "logits", PLAIN
        if encoding := find_encoding(values, known):
            return "probabilities", encoding
        if are_shares(given := values[known]):
            if self.takes_top_sigmoid:
                return "sigmoids", PLAIN
            # One row for every image is a broken model, which is named as such later.
            if len(given) >= _FEWEST_TO_CALL_SIGMOIDS and (len(values) == 1 or (values != values[0]).any()):
                raise InputError(
                    "the model's scores lie in [0, 1] but do not sum to 1, like the independent sigmoids of a"
                    f" multi-label model; {MULTI_LABEL_ADVICE}"
                )
        return "logits", PLAIN

    def _interpret(self, values: Floats, known: Bools) -> tuple[NDArray[np.int64], Floats | None]:
        if self.kind == "labels":
            return self._labels(values[:, 0]), None
        if self.kind in ("sigmoid", "logit"):
            return self._two_classes(values[:, 0])
        if self.kind in ("logits", "sigmoids"):
            ranked = np.where(known, values, -np.inf)
            labels = _top_class(ranked)
            if self.access == "label":
                return labels, None
            if self.kind == "sigmoids":
                ranked = _log_odds(ranked.clip(np.finfo(np.float32).tiny, np.nextafter(1, 0)))
            shifted = ranked - ranked.max(axis=1, keepdims=True)
            return labels, shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        shares = np.where(known, values, 0)
        top = shares.max(axis=1)
        valid = (shares.min(axis=1) >= 0) & (top <= ABOVE_ONE)
        if self.kind == "one-hot":
            valid &= (shares == 1).sum(axis=1) <= 1
        labels = np.where(valid, np.where(top > 0, _top_class(shares), ABSTAINED), INVALID)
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
            lead = _log_odds(values) - tie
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


def _top_class(scores: Floats) -> NDArray[np.int64]:
    """The order of the classes decides nothing: rounding makes ties that the model's own decision may not share."""
    tied = (scores == scores.max(axis=1, keepdims=True)).sum(axis=1) > 1
    return np.where(tied, TIED, scores.argmax(axis=1))


def _log_odds(shares: Floats) -> Floats:
    odds: Floats = np.log(shares) - np.log1p(-shares)
    return odds
