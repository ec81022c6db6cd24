"""The region that an attack may change."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from feint.errors import InputError
from feint.images.imageset import Shape
from feint.images.pictures import decode, to_pixels
from feint.threat import Bools


def read_mask(mask: Any, shape: Shape) -> Bools | None:
    """From a picture or an array: light or non-zero pixels may change."""
    if mask is None:
        return None
    region = _drawn_region(Path(mask)) if isinstance(mask, str | Path) else np.asarray(mask).astype(bool)
    if region.shape != shape[1:]:
        raise InputError(f"the mask has shape {region.shape}, but the images are {shape[1]}×{shape[2]}")
    if not region.any():
        raise InputError("the mask is all black, so no pixel could change")
    return region


def _drawn_region(path: Path) -> Bools:
    """On a transparent layer, it is what was painted."""
    on_black, on_white = (to_pixels(decode(path, str(path), colour), 1)[0] for colour in ("black", "white"))
    if not on_black.any() and on_white.any():
        raise InputError(
            f"the mask {path} is only black and transparent, so it is unclear; paint white the pixels that may change"
        )
    return cast(Bools, on_black > on_black.max() / 2)
