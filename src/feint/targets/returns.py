"""Whatever a local model returns, as one array of labels or scores."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feint.images.classes import NameIndex, Tag
from feint.images.tensors import as_numpy, is_tensor
from feint.targets.choice import OutputChoice

_ABSTAINS = -1
_QUANTISED = (np.int8, np.uint8)
_MOST_CLASS_NUMBERS = 2**15
"""Larger keys, such as product numbers, are taken as names."""
_SCORES_NAMES = (r"(^|[\W_])logits?$", r"prob|softmax|score")


class Unreadable(Exception):
    """Continues a sentence that starts with the model's name."""


class ReturnReader:
    """`keys` are what the model calls its columns. They are the class numbers, where they can be."""

    def __init__(self, class_names: Sequence[str] | None, choice: OutputChoice, keys: list[int] | None = None) -> None:
        self.names, self.choice = list(class_names or ()), choice
        self._keys = None if keys == list(range(len(keys or ()))) else keys
        self.numbers: list[int] | None = None
        if self._keys and not 0 <= min(self._keys) <= max(self._keys) < _MOST_CLASS_NUMBERS:
            self.names = self.names or list(map(str, self._keys))
        # A name for each column, rather than for each number, makes the columns the classes.
        elif self._keys and not choice.tag and not (len(self.names) == len(self._keys) != max(self._keys) + 1):
            self.numbers = self._keys
        self._index = NameIndex(self.names)
        self._width = 0

    def read(self, returned: Any, count: int) -> NDArray[Any]:
        if outputs := named_outputs(returned, count):
            answer = self._read_outputs(outputs, count)
        else:
            answer = self._read_one(returned, count)
            if answer.ndim == 2 and answer.shape[1] > 1:
                self._take_output_as_tag()
        if answer.ndim == 2:
            self._width = answer.shape[1]
        return self.choice.column_of(answer)

    def _take_output_as_tag(self) -> None:
        """A number in `--output` is a position among several outputs, but this model turns out to have one."""
        if (written := self.choice.output or "").isdecimal() and not self.choice.tag:
            if self.names:
                raise Unreadable(f"has one output; to audit one tag, give its name, or write --output '[{written}]'")
            self.choice = OutputChoice(tag=Tag(int(written), None))

    def _read_outputs(self, outputs: dict[str, Any], count: int) -> NDArray[Any]:
        if self.choice.output is not None or len(outputs) == 1:
            return self._read_one(outputs[choose_output(list(outputs), self.choice.output)], count)
        arrays = {name: output for name, output in outputs.items() if _is_batch(output, count)}
        kinds = {name: as_numpy(output) for name, output in arrays.items()}
        labels = [name for name, array in kinds.items() if array.size == count and _holds_labels(array)]
        scores = [name for name, array in kinds.items() if array.size > count or _holds_maps(array)]
        if not scores and len(labels) == 1:
            # One float beside a label is its confidence, not a sigmoid.
            return self._read_one(arrays[labels[0]], count)
        if not scores or any(kinds[name].dtype.kind in "iu" for name in scores):
            raise _several(list(outputs))
        answer = self._read_one(arrays[choose_output(scores, None)], count)
        if len(labels) == 1 and not self.choice.tag and (self.names or kinds[labels[0]].dtype.kind in "iu"):
            return _agreeing(answer, self._read_one(arrays[labels[0]], count), labels[0])
        return answer

    def _read_one(self, returned: Any, count: int) -> NDArray[Any]:
        if returned is None and count > 1:
            raise Unreadable("returned None for a whole batch; it must return one answer for each image")
        if getattr(returned, "dtype", None) == np.dtype(object):
            returned = returned.tolist()
        if returned is None or isinstance(returned, str):
            returned = [returned]
        if isinstance(returned, list | tuple) and any(row is None or isinstance(row, Mapping) for row in returned):
            array, keys = self._read_rows(returned), None
        else:
            array, keys = _as_array(returned), self._keys
        in_one_column = array.ndim == 2
        if array.size == 0 or (count > 1 and (array.ndim == 0 or len(array) != count)):
            raise Unreadable(f"answered {count} images with an array of shape {array.shape}")
        if sum(side > 1 for side in array.shape) > 1 + (count > 1):
            raise Unreadable(f"returned an array of shape {array.shape}, not labels or a row of scores for each image")
        array = array.reshape(count, -1)
        if array.dtype.kind in "US" and array.shape[1] == 1:
            return np.array([self._class_of(name) for name in array[:, 0].astype(str).tolist()], np.int64)
        if array.dtype.kind not in "biuf":
            raise Unreadable(f"returned a {type(returned).__name__} of {array.dtype}, not labels or scores")
        if array.dtype in _QUANTISED and (in_one_column or array.shape[1] > 1) and not keys:
            return array  # its type tells a quantised sigmoid from a label
        if array.dtype.kind != "f" and array.shape[1] == 1:
            labels = np.ma.filled(array[:, 0].astype(np.int64), _ABSTAINS)
            return np.array(list(map(self._class_of, labels))) if keys else labels
        scores = array.astype(np.promote_types(array.dtype, np.float32))
        if keys and self.numbers and len(keys) == scores.shape[1]:
            by_number = _left_out((count, max(len(self.names), max(keys) + 1)), scores.dtype)
            by_number[:, keys] = scores
            return by_number
        return scores

    def _read_rows(self, rows: Sequence[Any]) -> NDArray[Any]:
        """For answers that abstain with None, or that map classes to scores."""
        given = {at: row for at, row in enumerate(rows) if row is not None}
        if not given:
            return _left_out((len(rows), self._width)) if self._width else np.full(len(rows), _ABSTAINS)
        if all(isinstance(row, Mapping) for row in given.values()):
            cells = {(at, self._class_of(key)): score for at, row in given.items() for key, score in row.items()}
            width = max(len(self.names), self._width, *(number + 1 for _, number in cells))
            if not self.names and cells and len(numbers := {number for _, number in cells}) * len(given) == len(cells):
                self.numbers = self.numbers or (sorted(numbers) if len(numbers) < width and not self._width else None)
            array = _left_out((len(rows), width))
            if cells:
                array[tuple(zip(*cells, strict=True))] = list(cells.values())
            return array if array.mask.any() else array.data
        answered = self._read_one(list(given.values()), len(given))
        array = _left_out((len(rows), *answered.shape[1:]), answered.dtype)
        array[list(given)] = answered
        return array

    def _class_of(self, key: Any) -> int:
        if not isinstance(key, str):
            if self._keys and not self.numbers and key in self._keys:
                return self._keys.index(key)
            if 0 <= int(key) < (len(self.names) or _MOST_CLASS_NUMBERS):
                return int(key)
            key = str(int(key))
        if len(found := self._index.find(key)) == 1:
            return min(found)
        if key.isdecimal() and int(key) < max(len(self.names), _MOST_CLASS_NUMBERS):
            return int(key)
        if not self.names:
            raise Unreadable(f"answers with names such as {key!r}, so list them, one a line, in --classes FILE")
        raise Unreadable(f"answered {key!r}, which is not exactly one of the class names")


def named_outputs(returned: Any, count: int) -> dict[str, Any] | None:
    """The outputs of a model that has several. None for one output, which may itself be a list of answers."""
    if isinstance(returned, Mapping):
        return {str(name): output for name, output in returned.items()}
    if hasattr(returned, "_asdict"):
        return named_outputs(returned._asdict(), count)
    if hasattr(returned, "logits"):
        return {"logits": returned.logits}
    if isinstance(returned, list | tuple):
        batches = [output for output in returned if hasattr(output, "shape") and _is_batch(output, count)]
        if any(len(output.shape) > 1 for output in batches) or (batches and len(returned) != count):
            return {str(position): output for position, output in enumerate(returned)}
    return None


def choose_output(names: list[str], wanted: str | None) -> str:
    if wanted is not None:
        if wanted not in names:
            raise Unreadable(f"has no output {wanted!r}, only {', '.join(names)}")
        return wanted
    for pattern in (r"^logits$", *_SCORES_NAMES, ""):
        if len(matches := [name for name in names if re.search(pattern, name, re.IGNORECASE)]) == 1:
            return matches[0]
    raise _several(names)


def _several(names: list[str]) -> Unreadable:
    return Unreadable(f"has the outputs {', '.join(names)}; say which holds the answer with --output")


def _agreeing(scores: NDArray[Any], labels: NDArray[Any], label_output: str) -> NDArray[Any]:
    """The label is the model's decision, so the scores stand in for it only while their top class is the same."""
    known, labels = np.ma.filled(scores.astype(np.float64), -np.inf), labels.reshape(-1).astype(np.int64)
    labelled = np.take_along_axis(known, labels.clip(0, known.shape[1] - 1)[:, None], axis=1)[:, 0]
    if ((labels >= known.shape[1]) | ((labels >= 0) & (labelled < known.max(axis=1)))).any():
        raise Unreadable(f"gave a label that is not its top score; audit its decisions with --output {label_output}")
    # The label settles a tie.
    tied = np.flatnonzero((labels >= 0) & ((known == labelled[:, None]).sum(axis=1) > 1) & (labelled != 0))
    if len(tied):
        scores = scores.astype(np.float64)
        scores[tied, labels[tied]] = np.nextafter(scores[tied, labels[tied]], np.inf)
    if (labels < 0).any():
        return np.ma.masked_where(np.broadcast_to(labels[:, None] < 0, scores.shape), scores)
    return scores


def _left_out(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> np.ma.MaskedArray[Any, Any]:
    return np.ma.MaskedArray(np.zeros(shape, dtype), mask=True)


def _as_array(returned: Any) -> NDArray[Any]:
    try:
        return as_numpy(returned)
    except ValueError as error:
        raise Unreadable("returned answers of different lengths") from error


def _is_batch(output: Any, count: int) -> bool:
    if isinstance(output, list):
        return len(output) == count and not any(is_tensor(row) and row.ndim > 1 for row in output)
    return tuple(getattr(output, "shape", ()))[:1] == (count,)


def _holds_maps(array: NDArray[Any]) -> bool:
    return array.dtype == object and isinstance(array.flat[0], Mapping)


def _holds_labels(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "iuUSO" and not _holds_maps(array)
