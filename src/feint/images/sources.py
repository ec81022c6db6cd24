"""Telling what kind of image set was given."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from feint.errors import InputError
from feint.images.arrays import is_array, read_array
from feint.images.classes import Tag
from feint.images.datasets import read_dataset
from feint.images.folders import list_files, read_files, read_folder
from feint.images.idx import is_idx, read_idx
from feint.images.imageset import Fit, ImageSet
from feint.images.npz import read_npy, read_npz
from feint.images.parquet import holds_pictures, is_parquet, read_parquet
from feint.images.pictures import is_picture
from feint.images.request import Request
from feint.images.shards import choose_shards
from feint.redaction import without_secrets


def read_images(
    source: Any,
    labels: Any = None,
    *,
    fit: Fit,
    class_names: Sequence[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    tag: Tag | None = None,
    labels_matter: bool = True,
    undecoded: list[Any] | None = None,
) -> ImageSet:
    """Decode a file, folder, array or data set to 8-bit NCHW. `limit` takes a seeded uniform sample."""
    if fit.channels not in (None, 1, 3):
        raise InputError(f"the model takes {fit.channels} channels, but feint sends grey or RGB; check --layout")
    is_path = isinstance(source, str | os.PathLike)
    name = without_secrets(os.fspath(source)) if is_path else f"the {type(source).__name__} of images"
    request = Request(name, fit, labels, class_names, limit, seed, tag, labels_matter, undecoded)
    if not is_path:
        return read_array(source, request) if is_array(source) else read_dataset(source, request)
    try:
        return _read_path(Path(source).expanduser(), request)
    except OSError as error:
        file = without_secrets(str(error.filename or source))
        raise InputError(f"cannot read {file}: {error.strerror or error}") from None


def _read_path(path: Path, request: Request) -> ImageSet:
    folder, _, split = str(path).rpartition(":")
    if folder and not path.exists() and Path(folder).is_dir():
        return read_parquet(choose_shards(Path(folder), list_files(Path(folder)), split), request)
    if path.is_dir():
        files = list_files(path)
        if not (request.table and request.table.is_file()) and _is_parquet_set(path, files):
            return read_parquet(choose_shards(path, files), request)
        return read_folder(path, files, request)

    with path.open("rb") as file:
        head = file.read(8)
    if is_parquet(head):
        return read_parquet([path], request)
    if head.startswith(b"PK"):
        return read_npz(path, request)
    if head.startswith(b"\x93NUMPY"):
        return read_npy(path, request)
    if is_picture(path):
        return read_files(path.parent, [path.name], request)
    if is_idx(head):
        return read_idx(path, request)
    raise InputError(f"{path} is not a folder, a picture, or a Parquet, idx, .npz or .npy file")


def _is_parquet_set(folder: Path, files: list[str]) -> bool:
    """Otherwise its Parquet files are tables about its pictures."""
    first = next((file for file in files if file.lower().endswith(".parquet")), None)
    return first is not None and (holds_pictures(folder / first) or not any(is_picture(folder / f) for f in files))
