"""A file of labels as a header and rows, whether a spreadsheet, a script or an annotation tool saved it."""

import csv
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from feint.errors import InputError
from feint.images import annotations
from feint.images.columns import FILE, find_class_columns, find_column
from feint.images.parquet import read_label_records

MAX_TABLE_BYTES = 256 * 2**20
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_SEPARATORS = ",;\t| "
_ROWS_BEFORE_HEADER = 50
_SPLITS = ("train", "training", "test", "validation", "unassigned")


@dataclass(frozen=True)
class Sheet:
    """Each row is its place, such as `line 3`, and its cells. `names` are those of the numbers in a column."""

    header_place: str
    header: list[str]
    rows: list[tuple[str, list[Any]]]
    names: dict[str, list[str]]


def read_sheet(path: Path, is_picture: Callable[[str], object]) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in SPREADSHEETS:
        raise InputError(f"{path} is a spreadsheet; save it as CSV UTF-8, and pass that with --labels")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_TABLE_BYTES >> 20} MiB for a label table")
    if suffix == ".parquet":
        records, names = read_label_records(path)
        return _from_records([(f"row {row}", record) for row, record in enumerate(records)], names)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    if suffix in annotations.SUFFIXES:
        return _from_records(annotations.read_records(text, path), {})
    return _from_text(text, path, is_picture)


def has_label_header(text: str, path: Path) -> bool:
    return _find_header(text, path, _names_file_and_class) is not None


def _from_records(records: list[tuple[str, annotations.Record]], names: dict[str, list[str]]) -> Sheet:
    header = list(dict.fromkeys(key for _, record in records for key in record))
    return Sheet("the header", header, [(place, list(map(record.get, header))) for place, record in records], names)


def _from_text(text: str, path: Path, is_picture: Callable[[str], object]) -> Sheet:
    def heads_pictures(cells: list[str], below: list[str]) -> bool:
        file = find_column(cells, FILE)
        return bool(file and len(cells) > 1 and any(map(is_picture, below[cells.index(file) :][:1])))

    found = _find_header(text, path, _names_file_and_class) or _find_header(text, path, heads_pictures)
    separator, header_line, header = found or _without_header(text, path, is_picture)
    rows = []
    for line, cells in _rows(text, separator, path):
        if line <= header_line or cells[: len(header)] == header:
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line} of {path} has more than {len(header)} cells; quote those that hold {separator!r}"
            )
        rows.append((f"line {line}", (cells + [""] * len(header))[: len(header)]))
    return Sheet(f"line {header_line}", header, rows, {})


def _names_file_and_class(cells: list[str], _below: list[str]) -> bool:
    return bool(find_column(cells, FILE) and any(find_class_columns(cells)))


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for written in reader:
            if any(cells := [cell.strip() for cell in written]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} of {path} cannot be read as CSV: {error}") from error


def _find_header(
    text: str, path: Path, is_header: Callable[[list[str], list[str]], bool]
) -> tuple[str, int, list[str]] | None:
    """The separator, and the line and cells of the first row that passes for a header above the next."""
    for separator in _SEPARATORS:
        rows = list(islice(_rows(text, separator, path), _ROWS_BEFORE_HEADER))
        for (line, cells), (_, below) in zip(rows, [*rows[1:], (0, [])], strict=False):
            if is_header(cells, below):
                return separator, line, cells
    return None


def _without_header(text: str, path: Path, is_picture: Callable[[str], object]) -> tuple[str, int, list[str]]:
    """A file and its label are clear without names. Vertex AI puts the split before them."""
    for separator in _SEPARATORS:
        for _, cells in islice(_rows(text, separator, path), 1):
            split = ["split"] if len(cells) == 3 and cells[0].lower() in _SPLITS else []
            if len(cells) == len(split) + 2 and is_picture(cells[-2]):
                return separator, 0, [*split, "file", "label"]
    raise InputError(f"{path} needs a header row that names the columns `file` and `label`, and optionally `target`")
