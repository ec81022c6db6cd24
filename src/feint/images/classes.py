"""Labels as a set writes them, turned into the model's class numbers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feint.errors import InputError
from feint.images.class_lists import is_background
from feint.images.tensors import as_numpy
from feint.threat import Ints

UNLABELLED = -1
COUNTED_FROM_ONE = "; if the labels count from 1, they are shifted by one, so subtract 1 from them"
_NUMBER = re.compile(r"-?\d{1,9}(\.\d*)?([eE]\+?0?\d)?")
_WORDNET_ID = re.compile(r"n\d{8}")
_ID_FIRST = re.compile(r"([^\s,:;]*\d[^\s,:;.]*)[.:;]?[\s:;]+(\S.*)")
_NUMBERED = re.compile(r"n\d{8}\b|\d+\b")
_IMAGENET_CLASSES = 1000

Place = Callable[[int], str]
"""Says where a row of labels is, for a message."""


@dataclass(frozen=True)
class Tag:
    """One output of a multi-label model, audited as two classes: 0 without it, and 1 with it."""

    number: int
    name: str | None

    @property
    def class_names(self) -> list[str] | None:
        return [f"not {self.name}", self.name] if self.name else None

    @staticmethod
    def names_two_classes(names: Sequence[str] | None) -> bool:
        """Whether these are a tag's `class_names`, as a run records them, and so not those of all the tags."""
        return bool(names and list(names) == Tag(0, names[-1]).class_names)


class NameIndex:
    """Finds a class by its name as written, then whatever its case, then by an id or a comma-separated synonym."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._exact, self._folded, self._synonyms = (defaultdict[str, set[int]](set) for _ in range(3))
        first = int(bool(names) and is_background(names[0]))
        have_ids = all(map(_ID_FIRST.fullmatch, names[first:]))
        for number, name in enumerate(names):
            self._exact[name].add(number)
            self._folded[fold(name)].add(number)
            for synonym in _synonyms(name, after_id=have_ids):
                self._synonyms[fold(synonym)].add(number)
        self._is_imagenet_sized = len(names) - first == _IMAGENET_CLASSES
        self._first = first
        self._wordnet: dict[str, set[int]] | None = None

    def find(self, name: str) -> set[int]:
        if found := self._find_whole(name):
            return found
        if self._is_imagenet_sized and _WORDNET_ID.fullmatch(name):
            if self._wordnet is None:
                self._wordnet = self._index_wordnet_ids()
            return self._wordnet.get(name, set())
        parts = _synonyms(name, after_id=bool(_NUMBERED.match(name)))
        return next(filter(None, map(self._find_whole, parts)), set())

    def _find_whole(self, name: str) -> set[int]:
        return self._exact.get(name) or self._folded.get(fold(name)) or self._synonyms.get(fold(name)) or set()

    def _index_wordnet_ids(self) -> dict[str, set[int]]:
        """ImageNet's folders are named by WordNet id, and its models by description."""
        from timm.data import ImageNetInfo

        imagenet = ImageNetInfo()
        found = [self.find(description.split(",")[0]) for description in imagenet.label_descriptions()]
        usual = range(self._first, len(self._names))
        # Lists of ImageNet's names differ in a few words, and some names repeat, so trust the usual order if it shows.
        if np.mean([number in numbers for number, numbers in zip(usual, found, strict=True)]) > 0.5:
            found = [{number} for number in usual]
        return dict(zip(imagenet.label_names(), found, strict=True))


def _synonyms(name: str, *, after_id: bool) -> list[str]:
    """An id that is just a number is left out, since it would be taken for a class number."""
    match = _ID_FIRST.fullmatch(name) if after_id else None
    ids = [match[1]] if match and not match[1].isdecimal() else []
    rest = match[2] if match else name
    return [word for word in (*ids, rest, *map(str.strip, re.split(r"[,\t]", rest))) if word]


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def class_numbers(labels: Any, names: Sequence[str] | None, own_names: Sequence[str] | None, place: Place) -> Ints:
    """`names` are the model's and `own_names` the set's. The result is all UNLABELLED, or has none."""
    column = _as_column(labels, place)
    if column.dtype.kind in "US" and own_names and all(map(_is_class_number, distinct := set(column.astype(str)))):
        column = column.astype(float) if not distinct & set(own_names) else column
    if names and column.dtype.kind in "iu" and not 0 <= column.min(initial=0) <= column.max(initial=0) < len(names):
        # Classes such as -1 and 1, or product numbers, are names.
        as_words = column.astype(str)
        column = as_words if set(as_words) <= set(names) else column
    if column.dtype.kind in "US":
        numbers = _read_words(column.astype(str), names or own_names, place)
    else:
        if (wrong := ~((column >= UNLABELLED) & (column < 2**31) & (column == column.round()))).any():
            raise InputError(f"{place(int(wrong.argmax()))} has the label {column[wrong][0]}, which is no class number")
        numbers = column.astype(np.int64)
        if names and own_names and list(names) != list(own_names):
            numbers = _renumber(numbers, own_names, names, place)
    if (missing := numbers < 0).any() and not missing.all():
        raise InputError(f"{place(int(missing.argmax()))} has no label, though others do; label every image or none")
    if names and (beyond := numbers >= len(names)).any():
        raise InputError(
            f"{place(int(beyond.argmax()))} has class {numbers[beyond][0]},"
            f" but the model's classes are 0 to {len(names) - 1}"
            + (COUNTED_FROM_ONE if numbers.max() == len(names) and numbers.min() > 0 else "")
        )
    return numbers


def tag_marks(labels: Any, tag: Tag, own_names: Sequence[str] | None, place: Place) -> Ints:
    """1 for each image that has the tag and 0 for the others, or all UNLABELLED.

    From 0 and 1 themselves, rows with a mark for each tag, or the names of an image's tags.
    """
    listed = labels if isinstance(labels, list | tuple) else as_numpy(labels)
    cells: list[list[Any]] = [[] if cell is None else as_numpy(cell).ravel().tolist() for cell in listed]
    words = {str(value) for cell in cells for value in cell}
    if not words - {"", str(UNLABELLED)}:
        return np.full(len(cells), UNLABELLED)
    wanted = NameIndex([tag.name] if tag.name else [])
    if all(word in ("True", "False") or _is_class_number(word) for word in words):
        rows = [[int(float(value)) for value in cell] for cell in cells]
        if own := {number for number, name in enumerate(own_names or ()) if wanted.find(name)}:
            return np.array([bool(own & set(row)) for row in rows], np.int64)
        width = len(rows[0])
        if any(len(row) != width or not set(row) <= {0, 1} for row in rows) or 1 < width <= tag.number:
            raise InputError(f"{place(0)} and the others must be 0 or 1, for the tag that --output chooses")
        return np.array([row[tag.number if width > 1 else 0] for row in rows], np.int64)
    if not tag.name:
        raise InputError(f"{place(0)} has names of tags; list the model's in its order, one a line, in --classes FILE")
    absent = {word for word in words if fold(word) == fold(f"not {tag.name}")}
    present = {word for word in words - absent if any(map(wanted.find, [word, *re.split(r"[;|]", word)]))}
    # `sea lion` may be one tag, or two.
    spaced = {word for word in words - absent - present if any(map(wanted.find, word.split()))}
    if spaced:
        row = next(row for row, cell in enumerate(cells) if spaced & set(map(str, cell)))
        raise InputError(f"{place(row)} may or may not have the tag {tag.name!r}; separate tags with `;` or `|`")
    if not present and not absent:
        raise InputError(f"neither {place(0)} nor any other has the tag {tag.name!r}")
    return np.array([any(str(value) in present for value in cell) for cell in cells], np.int64)


def _as_column(labels: Any, place: Place) -> Any:
    if isinstance(labels, list) and all(isinstance(cell, tuple) for cell in labels) and _are_words(labels):
        if several := [row for row, cell in enumerate(labels) if len(cell) > 1]:
            raise InputError(
                f"{place(several[0])} has several classes, {', '.join(labels[several[0]][:4])}; give each image one,"
                " or audit one tag of a multi-label model with --output"
            )
        labels = [cell[0] if cell else "" for cell in labels]
    try:
        column = as_numpy(labels)
        if column.dtype == object:
            column = np.array([UNLABELLED if label is None else label for label in column])
    except (TypeError, ValueError) as error:
        raise InputError(f"the labels must be one class for each image: {error}") from error
    if column.dtype == bool:
        column = column.astype(np.int64)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim == 2 and column.dtype.kind in "iuf":
        if (wrong := ((column == 1).sum(axis=1) != 1) | ((column != 0).sum(axis=1) != 1)).any():
            raise InputError(f"{place(int(wrong.argmax()))} has a row of labels that is not one-hot")
        column = column.argmax(axis=1)
    if column.ndim != 1 or column.dtype.kind not in "iufUS":
        raise InputError(f"the labels must be one class for each image, not {column.dtype} of shape {column.shape}")
    return column


def _are_words(cells: list[tuple[Any, ...]]) -> bool:
    return all(isinstance(value, str) for cell in cells for value in cell)


def _read_words(column: Any, names: Sequence[str] | None, place: Place) -> Ints:
    """All as names if they can be, else all as numbers."""
    distinct, first_rows, inverse = np.unique(np.strings.strip(column), return_index=True, return_inverse=True)
    words, index = distinct.tolist(), NameIndex(names or ())
    found = [index.find(word) or ({UNLABELLED} if word in ("", "-1") else set()) for word in words]
    if all(len(numbers) == 1 for numbers in found):
        return np.array([min(numbers) for numbers in found], np.int64)[inverse]
    numeric = [not word or _is_class_number(word) for word in words]
    if all(numeric):
        return np.array([int(float(word or UNLABELLED)) for word in words], np.int64)[inverse]

    unmatched = (at for at in range(len(words)) if len(found[at]) != 1)
    worst = min(unmatched, key=lambda at: (numeric[at], first_rows[at]))
    if not names:
        cause = "is no class number; list the model's class names in its order, one a line, in --classes FILE"
    elif found[worst]:
        cause = f"names several of the model's classes, {sorted(found[worst])}; use class numbers"
    elif numeric[worst]:
        cause = "is a number among names; use only one of the two"
    else:
        cause = f"is neither a class number nor one of the model's class names, such as {names[0]!r}"
    raise InputError(f"{place(int(first_rows[worst]))} has the label {words[worst]!r}, which {cause}")


def _is_class_number(word: str) -> bool:
    """Spreadsheets and NumPy write 3 as 3.0 or 3.0e+00."""
    return bool(_NUMBER.fullmatch(word)) and float(word).is_integer() and float(word) >= UNLABELLED


def _renumber(numbers: Ints, own_names: Sequence[str], names: Sequence[str], place: Place) -> Ints:
    """Follow the names where the set and the model number the same classes differently."""
    index = NameIndex(names)
    found = [index.find(name) for name in own_names]
    if all(not matches or own in matches for own, matches in enumerate(found)):
        return numbers
    # Names that are numbers, or a few chance matches, say little about the order.
    if not all(found) and (sum(map(bool, found)) < len(found) / 2 or all(map(str.isdecimal, own_names))):
        return numbers
    renumbered = numbers.copy()
    for own in np.unique(numbers[numbers >= 0]).tolist():
        rows = numbers == own
        if own >= len(found) or len(found[own]) != 1:
            raise InputError(
                f"the images and the model order their classes differently, and {place(int(rows.argmax()))} has class"
                f" {own_names[own] if own < len(found) else own!r}, which matches no single name of the model's"
            )
        renumbered[rows] = min(found[own])
    return renumbered
