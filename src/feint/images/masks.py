"""The region that an attack may change."""

from pathlib import Path
from typing import Any, cast

import numpy as np

from feint.errors import InputError
from feint.images.imageset import Shape
from feint.images.pictures import read_picture
from feint.threat import Bools


def read_mask(mask: Any, shape: Shape) -> Bools | None:
    """From a picture or an array: light or non-zero pixels may change."""
    if mask is None:
        return None
    if isinstance(mask, str | Path):
        region = read_picture(Path(mask), channels=1)[0]
        region = region > region.max() / 2
    else:
        region = np.asarray(mask).astype(bool)
    if region.shape != shape[1:]:
        raise InputError(f"the mask has shape {region.shape}, but the images are {shape[1]}×{shape[2]}")
    if not region.any():
        raise InputError("the mask is all black, so no pixel could change")
    return cast(Bools, region)
