"""Pictures as data URIs: exact where there is room, and compressed where there is not."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from feint.threat import WHITE, Pixels

# By whether the picture is one of the first, which get more room.
_MOST_EXACT_PIXELS = {True: 320 * 320, False: 64 * 64}
_LONGEST_SIDE = {True: 512, False: 160}
_LONGEST_SAMPLED_SIDE = 1024
_JPEG_QUALITY = {True: 90, False: 75}


def is_exact(shape: Sequence[int], *, large: bool) -> bool:
    return shape[1] * shape[2] <= _MOST_EXACT_PIXELS[large]


def sampled(pixels: Pixels) -> Pixels:
    """Every nth pixel of a large photograph, which keeps the true size of a change."""
    step = -(-max(pixels.shape) // _LONGEST_SAMPLED_SIDE)
    return pixels[:, ::step, ::step]


def amplify(original: Pixels, example: Pixels) -> tuple[Pixels, float]:
    """The change around mid-grey, stretched so that its largest value is black or white; and by how much."""
    change = example.astype(np.float32) - original
    gain = WHITE / 2 / max(float(np.abs(change).max()), 1)
    return np.rint(WHITE / 2 + gain * change).astype(np.uint8), gain


def data_uri(pixels: Pixels, *, large: bool, is_change: bool = False) -> str:
    picture = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    encoded, exact = io.BytesIO(), is_exact(pixels.shape, large=large)
    if exact:
        picture.save(encoded, "PNG", compress_level=1)
    else:
        # Averaging would fade a fine change to grey, so it is sampled. It hardly compresses, so it gets fewer pixels.
        method = Image.Resampling.NEAREST if is_change else Image.Resampling.BILINEAR
        scale = min(1, _LONGEST_SIDE[large] * (0.6 if is_change else 1) / max(picture.size))
        width, height = (max(1, round(side * scale)) for side in picture.size)
        picture.resize((width, height), method).save(encoded, "JPEG", quality=_JPEG_QUALITY[large], subsampling=0)
    return f"data:image/{'png' if exact else 'jpeg'};base64,{base64.b64encode(encoded.getbuffer()).decode()}"
