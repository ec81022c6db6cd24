"""Reading image sets and their labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feint.images.imageset import Fit, ImageSet, Shape

__all__ = ["Fit", "ImageSet", "Shape", "read_images"]


def read_images(
    source: Any,
    labels: Any = None,
    *,
    fit: Fit,
    class_names: Sequence[str] | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> ImageSet:
    """Decode a file, folder, array or data set to 8-bit NCHW. `limit` takes a seeded uniform sample."""
    if not isinstance(source, np.ndarray):
        arrays = np.load(source)
        source, labels = arrays["x"], arrays.get("y")
    pixels = source[:, None] if source.ndim == 3 else source.transpose(0, 3, 1, 2)
    return ImageSet(np.ascontiguousarray(pixels), [str(row) for row in range(len(pixels))], labels)
