"""NumPy's own files, never unpickled."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from feint.errors import InputError
from feint.images.arrays import read_array
from feint.images.imageset import ImageSet
from feint.images.limits import check_bytes
from feint.images.request import Request

_KEYS = (("x", "images"), ("y", "labels", "label"), ("target", "targets"))
_LIKE_LABELS = re.compile(r"(^|_)(y|gt|truth|labels?|class|classes)(_(?!names)|$)", re.IGNORECASE)


def read_npz(path: Path, request: Request) -> ImageSet:
    with _explained(path), path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        keys = [next((key for key in archive.files if key.lower() in names), None) for names in _KEYS]
        if keys[0] is None:
            raise InputError(
                f"{path} needs an array `x`, and `y` for labels, but holds {', '.join(archive.files[:6]) or 'nothing'};"
                " if it is a zip of pictures, unpack it"
            )
        like_labels = [key for key in archive.files if _LIKE_LABELS.search(key)]
        if keys[1] is None and request.expects_own_labels and like_labels:
            raise InputError(
                f"{path} has no array `y`, but {like_labels[0]!r} looks like labels; save it as `y`,"
                " or audit without labels with --labels none"
            )
        unpacked = sum(entry.file_size for entry in archive.zip.infolist() if Path(entry.filename).stem in keys)
        check_bytes(unpacked, str(path), "save a part of it")
        images, labels, targets = (None if key is None else archive[key] for key in keys)
    return read_array(images, request, labels, targets)


def read_npy(path: Path, request: Request) -> ImageSet:
    with _explained(path):
        images = np.load(path, mmap_mode="r", allow_pickle=False)
    return read_array(images, request)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds Python objects, which could run code" if "object" in str(error).lower() else error
        raise InputError(f"cannot read {path}: {cause}") from error
