"""8-bit NCHW images turned into the array that a model expects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from feint.errors import InputError
from feint.threat import WHITE, Pixels

if TYPE_CHECKING:
    from torch import Tensor

    from feint.targets.base import ModelOptions


@dataclass(frozen=True)
class Feed:
    """Scales white to `scale`, subtracts `mean`, divides by `std`, orders the channels, and lays the result out."""

    layout: str = "nchw"
    scale: float = 1
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    dtype: DTypeLike = np.float32
    # The digests in run folders are of the repr without it.
    channel_order: str = field(default="rgb", repr=False)

    @property
    def whole_pixels(self) -> bool:
        return np.dtype(self.dtype).kind != "f"

    def overridden_by(self, options: ModelOptions) -> Feed:
        """What the user says wins over what the model tells."""
        return Feed(
            options.layout or self.layout,
            options.scale or self.scale,
            options.mean or self.mean,
            options.std or self.std,
            self.dtype,
            options.channel_order or self.channel_order,
        )

    def check_type(self, model: str) -> None:
        if self.whole_pixels and (self.scale != WHITE or self.mean or self.std):
            raise InputError(f"{model} takes whole pixel values, so --scale, --mean and --std do not apply")

    def check(self, channels: int) -> None:
        if any(values and len(values) not in (1, channels) for values in (self.mean, self.std)):
            raise InputError(f"--mean and --std take one number for images with {channels} channel")

    def __call__(self, pixels: Pixels) -> NDArray[Any]:
        batch = pixels.astype(np.float32)
        if self.scale != WHITE:
            batch /= np.float32(WHITE / self.scale)
        return np.ascontiguousarray(self._finish(batch, partial(np.array, dtype=np.float32)), self.dtype)

    def arrange(self, images: Tensor) -> Tensor:
        """The same for float NCHW images in [0, 1], with gradients. The type is left as it is."""
        arranged: Tensor = self._finish(images * self.scale, images.new_tensor)
        return arranged

    def _finish(self, batch: Any, constant: Callable[[Any], Any]) -> Any:
        """Works on an array or a tensor, in place."""
        if self.mean:
            batch -= constant(self.mean)[:, None, None]
        if self.std:
            batch /= constant(self.std)[:, None, None]
        if self.channel_order == "bgr" and batch.shape[1] == 3:
            batch = batch[:, [2, 1, 0]]
        if self.layout != "nchw":
            batch = batch.swapaxes(1, 2).swapaxes(2, 3)
        return batch.reshape(batch.shape[0], -1) if self.layout == "flat" else batch
