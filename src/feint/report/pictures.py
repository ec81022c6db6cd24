"""An image, its amplified difference and its example, side by side in one picture."""

import base64
import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from feint.report.similarity import ssim
from feint.runs import Result
from feint.runs.summary import Row
from feint.threat import WHITE, Pixels

_EXACT_SIDE = 64
_LONGEST_SIDE = 128


class Strip(NamedTuple):
    """`gain` is how many times the difference is amplified."""

    uri: str
    gain: float | None = None
    ssim: float | None = None


def is_exact(result: Result) -> bool:
    """Whether pictures are shown pixel for pixel. Larger ones are reduced and compressed."""
    return bool(max(result.data["data"]["shape"][1:]) <= _EXACT_SIDE)


def strip(result: Result, row: Row) -> Strip:
    original = result.picture(row["original"])
    if row["status"] != "broken":
        return Strip(_encode([original], is_exact(result)))
    example = result.picture(row["file"])
    difference, gain = amplify(original, example)
    uri = _encode([original, difference, example], is_exact(result))
    return Strip(uri, gain, float(ssim(original[None], example[None])[0]))


def amplify(original: Pixels, example: Pixels) -> tuple[Pixels, float]:
    """The change around mid-grey, stretched so that its largest value is black or white; and by how much."""
    change = example.astype(np.float32) - original
    gain = WHITE / 2 / max(float(np.abs(change).max()), 1)
    return np.rint(WHITE / 2 + gain * change).astype(np.uint8), gain


def _encode(panels: list[Pixels], exact: bool) -> str:
    if max(panels[0].shape) > _LONGEST_SIDE:
        # Averaging would fade a fine difference to grey, so that panel is sampled.
        methods = (Image.Resampling.BILINEAR, Image.Resampling.NEAREST, Image.Resampling.BILINEAR)
        panels = list(map(_reduced, panels, methods))
    channels, height, width = panels[0].shape
    pitch = width + max(1, width // 28)
    sheet = np.full((channels, height, pitch * (len(panels) - 1) + width), WHITE, np.uint8)
    for place, panel in enumerate(panels):
        sheet[:, :, place * pitch : place * pitch + width] = panel
    encoded = io.BytesIO()
    if exact:
        _as_picture(sheet).save(encoded, "PNG", compress_level=1)
    else:
        _as_picture(sheet).save(encoded, "JPEG", quality=80, subsampling=0)
    return f"data:image/{'png' if exact else 'jpeg'};base64,{base64.b64encode(encoded.getbuffer()).decode()}"


def _reduced(pixels: Pixels, method: Image.Resampling) -> Pixels:
    picture = _as_picture(pixels)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE), method, reducing_gap=None)
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)


def _as_picture(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
