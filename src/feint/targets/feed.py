"""8-bit NCHW images turned into the array that a model expects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feint.errors import InputError
from feint.targets.base import ModelOptions
from feint.threat import WHITE, Pixels


@dataclass(frozen=True)
class Feed:
    """Scales white to `scale`, subtracts `mean`, divides by `std`, and lays the result out."""

    layout: str = "nchw"
    scale: float = 1
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    dtype: DTypeLike = np.float32

    def overridden_by(self, options: ModelOptions) -> "Feed":
        """What the user says wins over what the model tells."""
        return Feed(
            options.layout or self.layout,
            options.scale or self.scale,
            options.mean or self.mean,
            options.std or self.std,
            self.dtype,
        )

    def check(self, channels: int) -> None:
        if any(values and len(values) not in (1, channels) for values in (self.mean, self.std)):
            raise InputError(f"--mean and --std take one number for images with {channels} channel")

    def __call__(self, pixels: Pixels) -> NDArray[Any]:
        batch = pixels.astype(np.float32)
        if self.scale != WHITE:
            batch /= np.float32(WHITE / self.scale)
        if self.mean:
            batch -= np.array(self.mean, np.float32)[:, None, None]
        if self.std:
            batch /= np.array(self.std, np.float32)[:, None, None]
        if self.layout != "nchw":
            batch = batch.transpose(0, 2, 3, 1)
        return np.ascontiguousarray(batch.reshape(len(batch), -1) if self.layout == "flat" else batch, self.dtype)
