"""Folders of pictures: one folder for each class, a label table, or no labels."""

import logging
import os
from pathlib import Path

from feint.errors import InputError
from feint.images.imageset import ImageSet
from feint.images.pictures import is_picture
from feint.images.request import Request
from feint.images.stacking import stack_pictures
from feint.images.stray_labels import refuse_stray_labels
from feint.images.tables import NoLabelColumn, read_table
from feint.threat import Ints, Pixels

_CLUTTER = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})
_OWN_TABLES = frozenset(
    {"labels.csv", "labels.tsv", "_classes.csv", "metadata.csv", "metadata.jsonl", "metadata.parquet"}
)


def list_files(folder: Path) -> list[str]:
    """Relative paths, sorted, without hidden files and what operating systems leave behind."""

    def walk(inner: Path, prefix: str, above: frozenset[Path]) -> list[str]:
        if (real := inner.resolve()) in above:
            return []
        files = []
        with os.scandir(inner) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                    continue
                if entry.is_dir():
                    files += walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
                elif entry.is_file() or not Path(entry).exists():  # a broken link is reported when it is read
                    files.append(prefix + entry.name)
        return files

    return sorted(walk(folder, "", frozenset()))


def read_folder(folder: Path, files: list[str], request: Request) -> ImageSet:
    pictures = [file for file in files if is_picture(folder / file)]
    if not pictures:
        example = f"; to read a file such as {files[0]}, give its path" if files else ""
        raise InputError(f"{folder} holds no pictures or Parquet files{example}")
    if request.labels is not None:
        return read_files(folder, pictures, request)
    loose = [file for file in pictures if "/" not in file]
    if own := [file for file in files if file.lower() in _OWN_TABLES]:
        if len(own) > 1:
            raise InputError(f"{folder} holds {' and '.join(own)}; choose one with --labels")
        try:
            return _read_listed(folder, pictures, folder / own[0], request)
        except NoLabelColumn:
            # Captions and the like are no obstacle where the class folders tell the labels.
            if loose and request.labels_matter:
                raise

    if len(loose) == len(pictures):
        if request.labels_matter:
            refuse_stray_labels(folder, files, pictures, request)
        return read_files(folder, pictures, request)
    if loose:
        raise InputError(f"{folder / loose[0]} lies beside the class folders; move it into one, or pass --labels")
    return _read_class_folders(folder, files, pictures, request)


def read_files(folder: Path, pictures: list[str], request: Request) -> ImageSet:
    if request.table:
        return _read_listed(folder, pictures, request.table, request)
    rows = request.sample(len(pictures))
    labels = request.pick_labels(None, rows, len(pictures))
    return ImageSet(*_decode(folder, pictures, rows, request), labels)


def _read_class_folders(folder: Path, files: list[str], pictures: list[str], request: Request) -> ImageSet:
    rows, classes = request.sample(len(pictures)), [file.partition("/")[0] for file in pictures]
    if {name.lower() for name in classes} <= {"train", "test", "val", "valid", "validation"}:
        raise InputError(f"{folder} holds splits, not classes; give one of them, such as {folder / classes[0]}")
    try:
        labels = request.pick(
            classes, rows, len(pictures), place=lambda row: f"the class folder of {folder / pictures[row]}"
        )
    except InputError:
        # A folder such as `images` is no class, and the labels may lie beside it.
        if len(set(classes)) == 1:
            refuse_stray_labels(folder, files, pictures, request)
        raise
    return ImageSet(*_decode(folder, pictures, rows, request), labels)


def _read_listed(folder: Path, pictures: list[str], path: Path, request: Request) -> ImageSet:
    """A table that was passed chooses the images. One that was only found must cover them all."""
    table = read_table(path, pictures, request)
    if unlisted := sorted(set(pictures) - set(table.files)):
        gap = f"{path} has no row for {len(unlisted):,} of the pictures in {folder}, such as {unlisted[0]}"
        if not request.table:
            raise InputError(f"{gap}; add them, or pass the table with --labels to leave them out")
        logging.getLogger(__name__).warning("%s; they are left out", gap)
    count = len(table.files)
    rows = request.sample(count)
    names = table.class_names
    labels, targets = (
        request.pick(column, rows, count, names, table.place) for column in (table.labels, table.targets)
    )
    pixels, ids = _decode(folder, table.files, rows, request)
    return ImageSet(pixels, ids, labels, targets, None if request.class_names or request.tag else names)


def _decode(folder: Path, pictures: list[str], rows: Ints, request: Request) -> tuple[Pixels, list[str]]:
    ids = [pictures[row] for row in rows.tolist()]
    return stack_pictures((folder / file for file in ids), len(ids), lambda at: str(folder / ids[at]), request), ids
