"""Label tables: which picture each row is about, and which of its cells tell the class."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from feint.errors import InputError
from feint.images.classes import NameIndex
from feint.images.columns import FILE, find_class_columns, find_column, plain
from feint.images.request import Request
from feint.images.sheets import Sheet, read_sheet
from feint.redaction import without_secrets

_MARKS = {"0": False, "0.0": False, "false": False, "": False, "1": True, "1.0": True, "true": True}
# Label Studio starts an uploaded file's name with a random word.
_UPLOAD_PREFIX = re.compile(r"(^|(?<=/))[0-9a-f]{8}-(?=[^/]*$)")

Labels = tuple[str, ...]
"""All the classes that a row gives its picture."""


class NoLabelColumn(InputError):
    """The table is about the pictures, but none of its columns is clearly their class."""


@dataclass(frozen=True)
class Table:
    """Sorted by file, so that the order of the rows changes nothing."""

    path: Path
    files: list[str]
    places: list[str]
    labels: list[Labels]
    targets: list[Labels] | None
    class_names: list[str] | None
    """What the table itself calls its class numbers."""

    def place(self, row: int) -> str:
        return f"{self.places[row]} of {self.path}"


class FileIndex:
    """Finds a picture by its path or either's end, with or without its suffix, and failing that in any case."""

    def __init__(self, pictures: list[str]) -> None:
        self._paths = {picture: [picture] for picture in pictures}
        self._folded, self._endings = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        self._in_one_folder = len({picture.rpartition("/")[0] for picture in pictures}) == 1
        for picture in pictures:
            path = _fold_path(picture)
            for spelling in {path, path.rpartition(".")[0] or path}:
                self._folded[spelling].append(picture)
                parts = spelling.split("/")
                for start in range(1, len(parts)):
                    self._endings["/".join(parts[start:])].append(picture)

    def find(self, written: str) -> list[str]:
        if found := self._paths.get(written) or self._find_path(written):
            return found
        path = unquote(re.sub(r"^.*?\?d=", "", written).partition("?")[0])
        return self._find_path(path) or self._find_path(_UPLOAD_PREFIX.sub("", path))

    def _find_path(self, written: str) -> list[str]:
        parts = PurePosixPath(_fold_path(written)).parts
        for start in range(len(parts)):
            if found := self._folded.get("/".join(parts[start:])):
                return found
        return self._endings.get("/".join(parts[-1:] if self._in_one_folder else parts), [])


def _fold_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/")


def read_table(path: Path, pictures: list[str], request: Request) -> Table:
    index = FileIndex(pictures)
    sheet = read_sheet(path, index.find)
    if not sheet.rows:
        raise InputError(f"{path} has no rows below its header")
    if (file := find_column(sheet.header, FILE)) is None:
        raise InputError(f"{path} needs a field `file` that names each picture, but has {', '.join(sheet.header[:8])}")
    labels, targets, names = _class_columns(sheet, file, path, request)
    found: dict[str, tuple[str, Labels, Labels]] = {}
    for row, (place, cells) in enumerate(sheet.rows):
        matches = index.find(written := str(cells[sheet.header.index(file)]))
        if len(matches) != 1:
            problem = "is not among the folder's pictures"
            problem = f"could be {matches[0]} or {matches[1]}; give its path" if matches else problem
            raise InputError(f"{place} of {path} names {without_secrets(written)!r}, which {problem}")
        entry = (place, labels[row], targets[row] if targets else ())
        if (earlier := found.setdefault(matches[0], entry))[1:] != entry[1:]:
            if request.tag:
                found[matches[0]] = (place, earlier[1] + entry[1], entry[2])
                continue
            kind, first = earlier[0].split()
            raise InputError(f"{kind}s {first} and {place.split()[1]} of {path} give {matches[0]!r} different classes")
    files = sorted(found)
    places, labels, targets_found = (list(column) for column in zip(*(found[file] for file in files), strict=True))
    return Table(path, files, places, labels, targets and targets_found, names)


def _class_columns(
    sheet: Sheet, file: str, path: Path, request: Request
) -> tuple[list[Labels], list[Labels] | None, list[str] | None]:
    """Each row's labels and its target, and the names of their numbers."""
    columns = {name: _column(sheet, at) for at, name in enumerate(sheet.header) if name and name != file}
    label, target = find_class_columns(columns)
    marks = {name: column for name, column in columns.items() if all(_mark(cell) is not None for cell in column)}
    rows = zip(*marks.values(), strict=True)
    marked = [tuple(name for name, cell in zip(marks, row, strict=True) if _mark(cell)) for row in rows]
    # A class may be called `y` or `target`, so the look of a table with a column for each class comes first.
    one_each = len(marks) == len(columns) > 2 and all(len(names) == 1 for names in marked)
    if marked and (one_each or path.name.lower() == "_classes.csv" or (not label and len(marks) > 1)):
        return marked, None, None
    for column in filter(None, (file, label, target)):
        if [plain(cell) for cell in sheet.header].count(plain(column)) > 1:
            raise InputError(f"{sheet.header_place} of {path} has two columns named {column!r}")
    if target and not label:
        raise InputError(
            f"{sheet.header_place} of {path} has {target!r} but no label column; if those are the true classes,"
            " rename it `label`, and if they are the attack's targets, add an empty column `label`"
        )
    label = label or _unusual_label_column(columns, sheet, path, request)
    return columns[label], columns[target] if target else None, sheet.names.get(label)


def _unusual_label_column(columns: dict[str, list[Labels]], sheet: Sheet, path: Path, request: Request) -> str:
    """The one that holds the model's class names or, in a table that is meant to hold labels, the only one."""
    index = NameIndex(request.class_names or ())
    words = {name: {word for cell in column for word in cell} for name, column in columns.items()}
    named = [name for name in columns if words[name] and all(map(index.find, words[name]))]
    is_meant = path == request.table or path.stem.lower() == "labels"
    for candidates in (named, [name for name in columns if name in sheet.names], list(columns) * is_meant):
        if len(candidates) == 1:
            return candidates[0]
    raise NoLabelColumn(
        f"{path} names the pictures, but none of its columns ({', '.join(list(columns)[:8])}) is clearly their class;"
        " rename that one `label`, or audit without labels with --labels none"
    )


def _column(sheet: Sheet, at: int) -> list[Labels]:
    def words(cell: Any) -> Labels:
        values = [value for value in (cell if isinstance(cell, list) else [cell]) if value not in (None, "")]
        return tuple(dict.fromkeys(str(int(value) if isinstance(value, bool) else value) for value in values))

    return [words(cells[at]) for _, cells in sheet.rows]


def _mark(cell: Labels) -> bool | None:
    """Whether a cell in the column of one class says yes. None if it is no such cell."""
    return _MARKS.get("|".join(cell).lower())
