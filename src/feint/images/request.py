"""What the caller asked of an image set: which rows, at what size, and with which classes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feint.errors import InputError
from feint.images.classes import Tag, class_numbers, tag_marks
from feint.images.imageset import Fit
from feint.threat import Ints


@dataclass(frozen=True)
class Request:
    name: str
    """How the set is called in messages."""
    fit: Fit
    labels: Any = None
    """Given beside the set, in place of its own: one for each image, or the path of a table."""
    class_names: Sequence[str] | None = None
    limit: int | None = None
    seed: int = 0
    tag: Tag | None = None
    """With one, each label only says whether an image has it."""
    labels_matter: bool = True
    """False for a pool, which loses nothing by a table that is not read."""
    undecoded: list[Any] | None = None
    """With a list, each picture and its name go there as they are, and the set's pixels are left empty."""

    @property
    def ignores_labels(self) -> bool:
        return isinstance(self.labels, str | os.PathLike) and os.fspath(self.labels) == "none"

    @property
    def table(self) -> Path | None:
        is_path = isinstance(self.labels, str | os.PathLike) and not self.ignores_labels
        return Path(self.labels).expanduser() if is_path else None

    @property
    def expects_own_labels(self) -> bool:
        """Whether what seems to be the set's labels must be read or refused."""
        return self.labels is None and self.labels_matter

    def sample(self, count: int) -> Ints:
        """The rows to decode, in their order."""
        if count == 0:
            raise InputError(f"{self.name} holds no images")
        if self.limit is None or self.limit >= count:
            return np.arange(count)
        return np.sort(np.random.default_rng(self.seed).choice(count, self.limit, replace=False))

    def pick_labels(self, own: Any, rows: Ints, count: int, own_names: Sequence[str] | None = None) -> Ints | None:
        """The classes of `rows`, from the labels given beside the set or else from its `own`."""
        if self.ignores_labels:
            return None
        if self.table:
            raise InputError(f"--labels is for a folder of pictures, which {self.name} is not")
        return self.pick(own if self.labels is None else self.labels, rows, count, own_names)

    def pick(
        self,
        column: Any,
        rows: Ints,
        count: int,
        own_names: Sequence[str] | None = None,
        place: Callable[[int], str] | None = None,
    ) -> Ints | None:
        """The whole column is read, so that the sample cannot change what a label means."""
        if column is None:
            return None
        place = place or (lambda row: f"row {row} of {self.name}")
        if self.tag:
            numbers = tag_marks(column, self.tag, own_names, place)
        else:
            numbers = class_numbers(column, self.class_names, own_names, place)
        if len(numbers) != count:
            raise InputError(f"{self.name} holds {count:,} images, but there are {len(numbers):,} labels")
        return None if numbers[0] < 0 else numbers[rows]


def row_ids(rows: Ints) -> list[str]:
    return list(map(str, rows.tolist()))
