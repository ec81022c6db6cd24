"""The JSON in which servers give their answers, turned into one array."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feint.answers import ABSTAINED
from feint.images.classes import NameIndex, fold

_SCORE_KEYS = ("probabilities", "probs", "scores", "logits", "softmax", "output_probability", "predictions")
_LABEL_KEYS = ("label", "class", "class_name", "class_id", "classes", "class_ids", "output_label", "prediction")
_CONFIDENCE_KEYS = ("score", "confidence", "probability")


class Unreadable(Exception):
    """The reply is not an answer to the request."""


def follow(node: Any, path: str) -> Any:
    """`result.items.0` or `result.items[0]`. A key that holds dots is matched whole."""
    if isinstance(node, dict) and path in node:
        return node[path]
    for step in re.findall(r"[^.\[\]]+", path):
        if isinstance(node, dict) and step in node:
            node = node[step]
        elif isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            node = node[int(step)]
        else:
            raise Unreadable(f"there is nothing at --output {path}")
    return node


def choose_output(outputs: Mapping[str, Any]) -> str:
    """Among several outputs, the one with the scores or, failing that, the label."""
    vectors = [name for name, value in outputs.items() if _holds_scores(value)]
    by_key = {name.lower(): name for name in outputs}
    for candidates in (
        list(outputs),
        vectors,
        [by_key[key] for key in _SCORE_KEYS if by_key.get(key) in vectors][:1],
        [] if vectors else [by_key[key] for key in _LABEL_KEYS if key in by_key][:1],
    ):
        if len(candidates) == 1:
            return candidates[0]
    raise Unreadable(f"choose among its outputs ({', '.join(outputs)}) with --output")


def _holds_scores(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "f" and value.ndim > 1 and value[0].size > 1
    if isinstance(value, dict):
        return bool(value) and all(map(_is_number, value.values()))
    return isinstance(value, list) and len(value) > 1 and not any(isinstance(item, str) for item in value)


def _is_number(value: Any) -> bool:
    """MLServer writes NaN as null."""
    return value is None or isinstance(value, int | float)


class PredictionReader:
    """Reads predictions, one for each image. With `strict`, a class name that is not known is an error."""

    def __init__(self, names: Sequence[str] | None, classes: int | None, abstain: str | None) -> None:
        self._classes, self._abstain = classes or (len(names) if names else None), abstain
        self._names, self._name_index = names or (), NameIndex(names or ())
        self._indices = {name: index for index, name in reversed(list(enumerate(self._names)))}
        self._repeated = {name for index, name in enumerate(names or ()) if self._indices[name] != index}

    def read(self, predictions: Sequence[Any], *, strict: bool) -> NDArray[Any]:
        rows = [self._row(prediction, strict) for prediction in predictions]
        # A bare null or an abstention fits a batch of any width.
        widths = {len(row) for row in rows if row is not None and not (len(row) == 1 and np.isnan(row[0]))}
        if len(widths) > 1:
            raise Unreadable("its predictions differ in length")
        width = max(widths, default=1)
        if not any(row is None or np.ma.isMaskedArray(row) for row in rows):
            return np.stack([np.broadcast_to(np.asarray(row), width) for row in rows])
        output = np.ma.masked_array(np.zeros((len(rows), width)), True)
        for index, row in enumerate(rows):
            if row is not None:
                output[index] = row
        return output

    def _row(self, node: Any, strict: bool) -> NDArray[Any] | None:
        """Scores, a single number, or None for an abstention."""
        if _is_number(node):
            return np.array([node], float)
        if isinstance(node, str):
            index = self._index(node, strict)
            return None if index == ABSTAINED else np.array([index], float)
        if not node:
            return None
        if isinstance(node, list) and all(map(_is_number, node)):
            return np.array(node, float)
        if (pairs := self._pairs(node)) is not None:
            return self._top_classes(pairs, strict)
        if isinstance(node, dict):
            return self._decided(node, strict)
        if len(node) == 1:
            return self._row(node[0], strict)
        raise Unreadable("a prediction is neither a label nor a list of scores; point to one with --output")

    def _decided(self, outputs: dict[str, Any], strict: bool) -> NDArray[Any] | None:
        """A label beside the scores is the model's decision, so the scores stand in for it only while they agree."""
        chosen = choose_output(outputs)
        row = self._row(outputs[chosen], strict)
        key = next((key for key in _LABEL_KEYS if key in outputs and key != chosen), None)
        if key is None or row is None or len(row) == 1 or np.isnan(row).any():
            return row
        label = outputs[key][0] if isinstance(outputs[key], list) and len(outputs[key]) == 1 else outputs[key]
        # Without the names, a name beside the scores says nothing.
        if isinstance(label, list | dict) or (isinstance(label, str) and not self._indices and label != self._abstain):
            return row
        index = self._index(label, strict)
        if index == ABSTAINED:
            return None
        if index < len(row) and row[int(index)] == row.max():
            row[int(index)] = np.nextafter(row.max(), np.inf)
            return row
        if strict:
            raise Unreadable("its label is not its top score; choose which to audit with --output")
        return np.array([math.nan])

    def _pairs(self, node: Any) -> list[tuple[Any, Any]] | None:
        """The classes and their scores, from any of the usual ways to write a top-k reply."""
        if isinstance(node, list):
            pairs = [_pair(item) for item in node]
            return None if None in pairs else [pair for pair in pairs if pair]
        names = next((node[key] for key in ("labels", "classes") if isinstance(node.get(key), list)), None)
        if names and isinstance(scores := node.get("scores"), list) and len(names) == len(scores) > 1:
            return list(zip(names, scores, strict=True))
        if any(map(_holds_scores, node.values())):
            return None
        if pair := _pair(node):
            return [pair]
        fields = {*_SCORE_KEYS, *_LABEL_KEYS, *_CONFIDENCE_KEYS} - self._indices.keys()
        if not all(map(_is_number, node.values())) or fields & node.keys():
            return None
        (first, score), *rest = node.items()
        ranked = [value for _, value in rest]
        if first in self._repeated and ranked and None not in (score, *ranked) and ranked == sorted(ranked)[::-1]:
            # Two classes share this name, and the lower score has overwritten the top one.
            score = max(score, ranked[0] * 1.001)
        return [(first, score), *rest]

    def _top_classes(self, pairs: list[tuple[Any, Any]], strict: bool) -> NDArray[Any] | None:
        if self._classes is None:
            raise Unreadable("it names only its top classes, so give their names or their number with --classes")
        if not all(_is_number(score) for _, score in pairs):
            raise Unreadable("a score is not a number")
        scores = np.array([score for _, score in pairs], float)
        if np.isnan(scores).any():
            return np.array([math.nan])
        row = np.ma.masked_array(np.zeros(self._classes), True)
        ranked = np.argsort(-scores, kind="stable")
        indices = [self._index(pairs[place][0], strict) for place in ranked]
        if indices[0] == ABSTAINED:
            return None
        if not indices[0] < self._classes:
            return np.array([math.nan])
        for index, score in reversed(list(zip(indices, scores[ranked], strict=True))):
            if 0 <= index < self._classes:
                row[int(index)] = score
        return row

    def _index(self, label: Any, strict: bool) -> float:
        """A class, ABSTAINED, or NaN."""
        name = str(label)
        if name == self._abstain or name == str(ABSTAINED):
            return ABSTAINED
        found = self._name_index.find(name) if isinstance(label, str) else set()
        if len({fold(self._names[index]) for index in found}) == 1:
            return min(found)
        number = re.fullmatch(r"(?:LABEL_)?(\d{1,9})(?:\.0)?", name)
        if number and int(number[1]) < (self._classes or math.inf):
            return int(number[1])
        if strict and label is not None:
            raise Unreadable(
                f"{name!r} is not a known class; list the classes with --classes FILE, point to the answer"
                " with --output, or give --abstain if that is how the model declines"
            )
        return math.nan


def _pair(item: Any) -> tuple[Any, Any] | None:
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str) and _is_number(item[1]):
        return item[0], item[1]
    if isinstance(item, dict):
        labels = [item[key] for key in (*_LABEL_KEYS, "name") if key in item]
        scores = [item[key] for key in _CONFIDENCE_KEYS if key in item]
        if labels and scores and not isinstance(labels[0], list):
            return labels[0], scores[0]
    return None
