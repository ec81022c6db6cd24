"""Saving images as PNGs."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from feint.images.pipeline import encode
from feint.images.stacking import PICTURES_IN_FLIGHT, threads_for
from feint.threat import Pixels

_BYTES_IN_FLIGHT = 2**28


def write_png(path: Path, pixels: Pixels) -> None:
    """Save one CHW image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A full disk must not cut short a picture that an earlier result points to.
    partial = path.with_name(f".partial-{threading.current_thread().name}")
    partial.write_bytes(encode(pixels))
    partial.replace(path)


def write_pngs(pictures: Iterable[tuple[Path, Pixels]]) -> None:
    for chunk in _chunks(pictures):
        with ThreadPoolExecutor(threads_for(chunk[0][1][0].size), "png") as pool:
            list(pool.map(write_png, *zip(*chunk, strict=True)))


def _chunks(pictures: Iterable[tuple[Path, Pixels]]) -> Iterator[list[tuple[Path, Pixels]]]:
    chunk, size = [], 0
    for picture in pictures:
        chunk.append(picture)
        if (size := size + picture[1].size) >= _BYTES_IN_FLIGHT or len(chunk) == PICTURES_IN_FLIGHT:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
