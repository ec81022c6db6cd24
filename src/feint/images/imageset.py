"""Decoded images, and the size that a model wants them at."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
import xxhash

from feint.threat import Ints, Pixels

Shape = tuple[int, int, int]
"""Channels, height, width."""


@dataclass(frozen=True)
class Fit:
    """What is known about the images that a model takes. None leaves it to the images."""

    channels: int | None = None
    size: tuple[int, int] | None = None
    resize: bool = False
    """Whether images of another size are resized and cropped, rather than refused."""
    crop_share: float = 1.0
    interpolation: str = "bilinear"
    squash: bool = False
    """Whether resizing stretches an image to the size, rather than keeping its proportions."""
    # The digests in run folders are of the repr without it.
    library: str | None = field(default=None, repr=False)
    """How the model's own library resizes, which the fields above then only approximate."""


@dataclass(frozen=True)
class ImageSet:
    """`targets` is a table's `target` column, and `class_names` are the names that the set itself gives."""

    pixels: Pixels
    ids: list[str]
    labels: Ints | None = None
    targets: Ints | None = None
    class_names: list[str] | None = None
    photos_digest: str | None = None
    """Set where `pixels` are only working copies of photographs."""

    def __len__(self) -> int:
        return len(self.pixels)

    @property
    def shape(self) -> Shape:
        return cast(Shape, self.pixels.shape[1:])

    def digest(self) -> str:
        digest = xxhash.xxh3_128(repr((self.photos_digest or self.pixels.shape, self.ids)).encode())
        for array in (None if self.photos_digest else self.pixels, self.labels, self.targets):
            if array is not None:
                digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()
