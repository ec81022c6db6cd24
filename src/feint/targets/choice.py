"""`--output`: which of a model's outputs is audited, and which tag of a multi-label one."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from feint.errors import InputError
from feint.images.classes import NameIndex, Tag

ARGMAX = "argmax"
MULTI_LABEL_ADVICE = (
    f"audit one tag with --output NAME or --output NUMBER, or, if only the highest score counts, --output {ARGMAX}"
)


@dataclass(frozen=True)
class OutputChoice:
    output: str | None = None
    tag: Tag | None = None
    """The one column that is audited, as a model of two classes."""
    top: bool = False
    """Whether the highest of several independent scores is the model's answer."""

    @classmethod
    def parse(cls, written: str | None, names: Sequence[str] | None, outputs: Collection[str] | None) -> OutputChoice:
        """An output, a tag, or `OUTPUT[TAG]`. Where the `outputs` are not known yet, a number may be one of them."""
        if written is None or written in (outputs or ()):
            return cls(written)
        both = re.fullmatch(r"(.*)\[(.+)\]", written)
        output, part = (both[1] or None, both[2]) if both else (None, written)
        if part == ARGMAX:
            return cls(output, top=True)
        found = NameIndex(names or ()).find(part)
        if part.isdecimal() and not (both or outputs is not None):
            return cls(written)
        if len(found) != 1 and not part.isdecimal():
            return cls(written)
        number = min(found) if len(found) == 1 else int(part)
        if names and number >= len(names):
            raise InputError(f"--output {written} is beyond the model's {len(names)} tags")
        return cls(output, Tag(number, names[number] if names else None))

    def column_of(self, scores: NDArray[Any]) -> NDArray[Any]:
        if self.tag is None:
            return scores
        if scores.ndim != 2 or self.tag.number >= scores.shape[1]:
            raise InputError(f"--output chooses tag {self.tag.number}, but the model gives no score of that number")
        return scores[:, [self.tag.number]]
