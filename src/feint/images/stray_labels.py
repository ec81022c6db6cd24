"""Files that seem to hold a folder's labels. Passing one over would turn the audit into a flip rate."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from feint.errors import InputError
from feint.images import annotations
from feint.images.parquet import read_label_records
from feint.images.request import Request
from feint.images.sheets import MAX_TABLE_BYTES, SPREADSHEETS, has_label_header
from feint.images.tables import FileIndex, read_table

_DELIMITED = (".csv", ".tsv")
_TABLES = (*_DELIMITED, ".txt", ".lst", ".yaml", ".yml", ".parquet", *annotations.SUFFIXES)
_BESIDE_A_PICTURE = (".json", ".xml", ".txt", ".cls")
_START_BYTES = 2**22
_MOST_BESIDE_THE_FOLDER = 32
_OR_NONE = "or audit without labels with --labels none"


def refuse_stray_labels(folder: Path, files: list[str], pictures: list[str], request: Request) -> None:
    others, index = sorted(set(files) - set(pictures)), FileIndex(pictures)
    stems = {PurePosixPath(picture).stem for picture in pictures}
    stems |= {PurePosixPath(picture).name for picture in pictures}
    beside = [file for file in others if file.endswith(_BESIDE_A_PICTURE) and PurePosixPath(file).stem in stems]
    if len(beside) * 2 >= len(pictures):
        raise InputError(
            f"{folder / beside[0]} and its like seem to label one picture each; gather them in a table of `file` and"
            f" `label` for --labels, {_OR_NONE}"
        )
    for file in others:
        if file.lower().endswith(SPREADSHEETS):
            raise InputError(f"{folder / file} may hold labels; save it as CSV UTF-8 for --labels, {_OR_NONE}")
        if file.lower().endswith(_TABLES) and _seems_to_hold_labels(folder / file, index, len(pictures)):
            raise InputError(f"{folder / file} looks like a label table; pass it with --labels, {_OR_NONE}")
    # Exports put `images/` beside their table. Other things lie there too, so this one must be readable as labels.
    for path in _tables_beside(folder):
        with suppress(InputError, OSError):
            if _seems_to_hold_labels(path, index, len(pictures)) and read_table(path, pictures, request):
                break
    else:
        return
    raise InputError(f"{path} labels the pictures in {folder}; pass it with --labels, {_OR_NONE}")


def _tables_beside(folder: Path) -> list[Path]:
    parent = Path(os.path.abspath(folder)).parent  # noqa: PTH100 (a link's own neighbours count)
    found: list[Path] = []
    root = parent.parent if parent.name == "images" else parent
    for place in (parent, root / "annotations"):
        with suppress(OSError):
            found += sorted(path for path in place.iterdir() if path.suffix.lower() in _TABLES and path.is_file())
    return found[:_MOST_BESIDE_THE_FOLDER]


def _seems_to_hold_labels(path: Path, index: FileIndex, pictures: int) -> bool:
    if path.stem.lower().startswith(("readme", "license", "licence")):
        return False
    text = _start_of(path)
    if path.suffix.lower() in _DELIMITED and has_label_header(text, path):
        return True
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if all(index.find(line) and not re.search(r"[,;\t|]", line) for line in lines):
        return False  # a list of files says nothing about them
    cells = {cell.strip() for cell in re.split(r"""[\n\r,;\t|"'<>]""", text)}
    words = {unquote(word).rstrip(":") for word in (*cells, *text.split()) if 0 < len(word) < 1024}
    # Any text has numbers, so a picture called 7.png is named by `7` only where most of them are.
    numbers = sum(word.isdecimal() and bool(index.find(word)) for word in words)
    named = {picture for word in words if not _is_number(word) for picture in index.find(word)}
    return len(named) >= min(2, pictures) or (path.suffix.lower() != ".yaml" and numbers > max(2, pictures / 2))


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"[\d./]*", word))


def _start_of(path: Path) -> str:
    if path.suffix.lower() == ".parquet" and path.stat().st_size <= MAX_TABLE_BYTES:
        return "\n".join(",".join(map(str, record.values())) for record in read_label_records(path)[0])[:_START_BYTES]
    with path.open("rb") as file:
        # Names of files are mostly ASCII, which this finds in UTF-16 too.
        return file.read(_START_BYTES).replace(b"\0", b"").decode("utf-8-sig", errors="ignore")
