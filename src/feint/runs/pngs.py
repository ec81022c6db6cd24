"""Saving images as PNGs."""

import io
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

from PIL import Image

from feint.images.stacking import PICTURES_IN_FLIGHT, threads_for
from feint.threat import Pixels


def write_png(path: Path, pixels: Pixels) -> None:
    """Save one CHW image."""
    encoded = io.BytesIO()
    picture = Image.merge("L" if len(pixels) == 1 else "RGB", list(map(Image.fromarray, pixels)))
    picture.save(encoded, "PNG", compress_level=1)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A full disk must not cut short a picture that an earlier result points to.
    partial = path.with_name(f".partial-{threading.current_thread().name}")
    partial.write_bytes(encoded.getbuffer())
    partial.replace(path)


def write_pngs(pictures: Iterable[tuple[Path, Pixels]]) -> None:
    remaining = iter(pictures)
    while chunk := list(islice(remaining, PICTURES_IN_FLIGHT)):
        with ThreadPoolExecutor(threads_for(chunk[0][1][0].size), "png") as pool:
            list(pool.map(write_png, *zip(*chunk, strict=True)))
