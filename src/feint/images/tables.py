"""Label tables, as spreadsheets and scripts save them."""

import csv
import io
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePosixPath

from feint.errors import InputError
from feint.images.columns import FILE, find_class_columns, find_column, plain

MAX_TABLE_BYTES = 256 * 2**20
_SEPARATORS = ",;\t| "
_ROWS_BEFORE_HEADER = 50

Row = tuple[int, list[str]]
"""A line number and its cells."""


@dataclass(frozen=True)
class Table:
    """Sorted by file, so that the order of the rows changes nothing."""

    path: Path
    files: list[str]
    lines: list[int]
    labels: list[str]
    targets: list[str] | None

    def place(self, row: int) -> str:
        return f"line {self.lines[row]} of {self.path}"


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: Row
    file: int
    label: int
    target: int | None = None


class _FileIndex:
    """Finds a picture by its path or the end of it, with or without its suffix, and failing that in any case."""

    def __init__(self, pictures: list[str]) -> None:
        self._paths = {picture: [picture] for picture in pictures}
        self._folded, self._names = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for picture in pictures:
            path = _fold_path(picture)
            for spelling in {path, path.rpartition(".")[0] or path}:
                self._folded[spelling].append(picture)
                self._names[spelling.rpartition("/")[2]].append(picture)

    def find(self, written: str) -> list[str]:
        if found := self._paths.get(written):
            return found
        parts = PurePosixPath(_fold_path(written)).parts
        for start in range(len(parts)):
            if found := self._folded.get("/".join(parts[start:])):
                return found
        return self._names.get(parts[0], []) if len(parts) == 1 else []


def _fold_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")


def looks_like_labels(path: Path) -> bool:
    # Only the header matters here, and its names are ASCII.
    return _find_header(_read_text(path, errors="replace"), path) is not None


def read_table(path: Path, pictures: list[str]) -> Table:
    text, index = _read_text(path), _FileIndex(pictures)
    layout = _find_header(text, path) or _without_header(text, path, index)
    header_line, header = layout.header
    found: dict[str, tuple[int, str, str]] = {}
    for line, cells in _rows(text, layout.separator, path):
        if line <= header_line or cells == header:
            continue
        place = f"line {line} of {path}"
        if any(cells[len(header) :]):
            raise InputError(f"{place} has more than {len(header)} cells; quote those that hold {layout.separator!r}")
        cells += [""] * len(header)
        written, matches = cells[layout.file], index.find(cells[layout.file])
        if not matches:
            raise InputError(f"{place} names {written!r}, which is not among the folder's pictures")
        if len(matches) > 1:
            raise InputError(f"{place} names {written!r}, which could be {matches[0]} or {matches[1]}; give its path")
        entry = (line, cells[layout.label], "" if layout.target is None else cells[layout.target])
        if (earlier := found.setdefault(matches[0], entry))[1:] != entry[1:]:
            raise InputError(f"lines {earlier[0]} and {line} of {path} give {written!r} different classes")
    if not found:
        raise InputError(f"{path} has no rows below its header")
    files = sorted(found)
    lines, labels, targets = (list(column) for column in zip(*(found[file] for file in files), strict=True))
    return Table(path, files, lines, labels, None if layout.target is None else targets)


def _read_text(path: Path, errors: str = "strict") -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB for a label table")
    try:
        return path.read_text(encoding="utf-8-sig", errors=errors)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error


def _rows(text: str, separator: str, path: Path) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for written in reader:
            if any(cells := [cell.strip() for cell in written]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} of {path} cannot be read as CSV: {error}") from error


def _find_header(text: str, path: Path) -> _Layout | None:
    for separator in _SEPARATORS:
        for line, cells in islice(_rows(text, separator, path), _ROWS_BEFORE_HEADER):
            file, (label, target) = find_column(cells, FILE), find_class_columns(cells)
            if file and target and not label:
                raise InputError(
                    f"line {line} of {path} has {target!r} but no label column; if those are the true classes,"
                    " rename it `label`, and if they are the attack's targets, add an empty column `label`"
                )
            if file is None or label is None:
                continue
            for column in filter(None, (file, label, target)):
                if [plain(cell) for cell in cells].count(plain(column)) > 1:
                    raise InputError(f"line {line} of {path} has two columns named {column!r}")
            target_at = None if target is None else cells.index(target)
            return _Layout(separator, (line, cells), cells.index(file), cells.index(label), target_at)
    return None


def _without_header(text: str, path: Path, index: _FileIndex) -> _Layout:
    """Two columns, a file and its label, are clear without names."""
    for separator in _SEPARATORS:
        for _, cells in islice(_rows(text, separator, path), 1):
            if len(cells) == 2 and index.find(cells[0]):
                return _Layout(separator, (0, ["", ""]), file=0, label=1)
    raise InputError(f"{path} needs a header row that names the columns `file` and `label`, and optionally `target`")
