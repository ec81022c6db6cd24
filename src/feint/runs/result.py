"""A run's result, as an object."""

import html
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feint.errors import InputError
from feint.runs.folder import FORMAT, RunFolder
from feint.runs.schema import find_fault
from feint.runs.summary import Row
from feint.threat import Ints, Pixels

PREVIEW = "preview.html"
"""The short page that a notebook shows. It is written with the report."""

_NO_NETWORK = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Examples(NamedTuple):
    """The broken images. Pictures are uint8 NHWC, and `labels` are the right classes."""

    examples: Pixels
    originals: Pixels
    labels: Ints
    ids: list[str]


@dataclass
class Result:
    """`data` is `result.json`, and `path` the run folder."""

    path: Path
    data: dict[str, Any] = field(repr=False)

    @classmethod
    def load(cls, path: str | Path) -> Result:
        file = RunFolder(Path(path)).result
        try:
            data = json.loads(file.read_bytes())
            version = data["format"]
        except OSError, ValueError, KeyError, TypeError, RecursionError:
            raise InputError(f"{path} is not a feint run with a result") from None
        if version != FORMAT:
            raise InputError(f"{path} has format {version!r}, from a newer feint; upgrade to open it")
        if fault := find_fault(data):
            raise InputError(f"{file} is damaged: {fault}")
        return cls(Path(path), data)

    @property
    def summary(self) -> dict[str, Any]:
        return dict(self.data["summary"])

    @property
    def queries(self) -> dict[str, Any]:
        return dict(self.data["queries"])

    @property
    def images(self) -> list[Row]:
        return list(self.data["images"])

    @property
    def broken(self) -> list[Row]:
        """The rows of the images that have an example."""
        return [row for row in self.data["images"] if row["status"] == "broken"]

    @property
    def complete(self) -> bool:
        return bool(self.data["complete"])

    @property
    def success_rate(self) -> float | None:
        return self.summary["success_rate"]  # type: ignore[no-any-return]

    @property
    def robust_accuracy(self) -> float | None:
        return self.summary["robust_accuracy"]  # type: ignore[no-any-return]

    @property
    def passed(self) -> bool | None:
        """Whether every gate that was asked for passed, or None if there was none."""
        decisions = [decision for key in ("gate", "baseline") if (decision := self.data.get(key))]
        return all(decision["passed"] for decision in decisions) if decisions else None

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def class_name(self, index: int | None) -> str | None:
        """A class's name or, where the run has none, its number."""
        names = self.data["model"]["class_names"] or ()
        return None if index is None else names[index] if 0 <= index < len(names) else str(index)

    def arrays(self) -> Examples:
        """The examples with their originals, labels and ids, read from the run's PNGs."""
        rows = self.broken
        examples, originals = (self.pictures(rows, key).transpose(0, 2, 3, 1) for key in ("file", "original"))
        labels = np.array([row["label"] for row in rows], np.int64)
        return Examples(examples.copy(), originals.copy(), labels, [row["id"] for row in rows])

    def pictures(self, rows: list[Row], key: str) -> Pixels:
        """The PNGs that these rows name under `file` or `original`, as NCHW."""
        if not rows:
            return np.empty((0, *self.data["data"]["shape"]), np.uint8)
        pictures = [self.picture(row[key]) for row in rows]
        if len({picture.shape for picture in pictures}) > 1:
            raise InputError(f"the images of {self.path} differ in size, so read them one by one with `picture`")
        return np.stack(pictures)

    def picture(self, relative: str) -> Pixels:
        """One of the run's PNGs, as CHW."""
        channels, height, width = self.data["data"]["shape"]
        path = self._file(relative)
        try:
            with Image.open(path, formats=["PNG"]) as picture:
                if self.data["data"].get("view"):
                    width, height = picture.size
                if picture.size != (width, height) or picture.mode != ("L" if channels == 1 else "RGB"):
                    raise InputError(f"{path} is not the {channels}×{height}×{width} 8-bit image that the run saved")
                return np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{path} is damaged: {error}") from error

    @cached_property
    def _root(self) -> Path:
        return self.path.resolve()

    def _file(self, relative: str) -> Path:
        """Neither a path nor a link in someone else's run may lead out of it."""
        try:
            path = (self._root / relative).resolve()
            if not path.is_relative_to(self._root):
                raise InputError(f"{self.path} names a file outside itself: {relative!r}")
            if path.is_file():
                return path
        except OSError, ValueError, RuntimeError:  # a name too long, a NUL, a loop of links
            pass
        raise InputError(f"{self.path} lacks its file {relative!r}")

    def _repr_html_(self) -> str | None:
        """The summary and the first examples, in a frame that keeps the page from the notebook and the network."""
        if self.data.get("dry_run") or not (self.path / PREVIEW).exists():
            return None
        policy = f'<!doctype html><meta http-equiv="Content-Security-Policy" content="{_NO_NETWORK}">'
        page = html.escape(policy + self._file(PREVIEW).read_text("utf-8").removeprefix("<!doctype html>"))
        return f'<iframe sandbox title="feint audit" style="width:100%;height:56rem;border:0" srcdoc="{page}"></iframe>'
