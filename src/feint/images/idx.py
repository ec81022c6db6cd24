"""MNIST's idx files, gzipped or not."""

import gzip
import math
import re
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from feint.errors import InputError
from feint.images.arrays import read_array
from feint.images.imageset import ImageSet
from feint.images.limits import check_bytes
from feint.images.request import Request
from feint.threat import Pixels

_GZIP = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\0\0\x08"


def is_idx(head: bytes) -> bool:
    return head.startswith((_GZIP, _UNSIGNED_BYTES))


def read_idx(path: Path, request: Request) -> ImageSet:
    images = _load(path)
    if images.ndim == 1:
        raise InputError(f"{path} holds labels; give the file of images, and its labels are found beside it")
    labels_path = request.table or _find_labels(path)
    if request.table:
        request = replace(request, labels=None)
    return read_array(images, request, _load(labels_path) if labels_path else None)


def _find_labels(images: Path) -> Path | None:
    def plain(name: str) -> str:
        return re.sub(r"idx\d|\.gz$|[-_.]", "", name.lower())

    if "images" not in plain(images.name):
        return None
    wanted = "labels".join(plain(images.name).rsplit("images", 1))
    return min(
        (file for file in images.parent.iterdir() if plain(file.name) == wanted and file.is_file()), default=None
    )


def _load(path: Path) -> Pixels:
    with path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP) else raw
        try:
            kind, rank = struct.unpack("3sB", file.read(4))
            if kind != _UNSIGNED_BYTES or not 1 <= rank <= 4:
                raise InputError(f"{path} is not an idx file of 8-bit values; if it is an archive, unpack it")
            shape = struct.unpack(f">{rank}I", file.read(4 * rank))
            check_bytes(math.prod(shape), str(path), "save a part of it")
            values = file.read(math.prod(shape) + 1)
        except (struct.error, EOFError, MemoryError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{path} is cut short or damaged: {error}") from error
    if len(values) != math.prod(shape):
        raise InputError(f"{path} is cut short or damaged: its length does not fit the shape {shape} in its header")
    return np.frombuffer(values, np.uint8).reshape(shape)
