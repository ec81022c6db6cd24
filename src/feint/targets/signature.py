"""The input shape that a graph declares, read as a layout and an image size."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from feint.errors import InputError
from feint.images import Fit

Dims = tuple[int | None, ...]
"""None is a dimension of any size."""


@dataclass(frozen=True)
class Signature:
    name: str
    batch: int | None
    dims: Dims
    """Without the batch."""
    layout: str
    layout_was_given: bool

    @classmethod
    def read(cls, name: str, declared: Dims, layout: str | None) -> Signature:
        if not 2 <= len(declared) <= 4:
            raise InputError(f"{name} takes an input of shape {_written(declared)}, which is no batch of images")
        dims = declared[1:]
        if len(dims) < 3 or _is_flat(dims):
            return cls(name, declared[0], dims, layout or "flat", layout is not None)
        possible = [kind for kind, channels in (("nchw", dims[0]), ("nhwc", dims[2])) if channels in (1, 3)]
        if not possible:
            possible = [kind for kind, channels in (("nchw", dims[0]), ("nhwc", dims[2])) if channels is None]
        takes = f"{name} takes an input of shape {_written(declared)}"
        if not possible:
            raise InputError(f"{takes}, but feint sends images with 1 or 3 channels")
        if layout is not None and layout not in possible:
            raise InputError(f"{takes}, which is not --layout {layout}")
        if layout is None and len(possible) > 1 and dims[0] is not None:
            raise InputError(f"{takes}, so say where the channels are with --layout nchw or nhwc")
        return cls(name, declared[0], dims, layout or possible[0], layout is not None)

    def fit(self) -> Fit:
        if _is_flat(self.dims):
            return Fit()
        if len(self.dims) == 2:
            channels, (height, width) = 1, self.dims
        else:
            channels, height, width = self.dims if self.layout == "nchw" else (self.dims[2], *self.dims[:2])  # type: ignore[assignment]
        return Fit(channels, (height, width) if height and width else None)

    def shape_for(self, image: Sequence[int]) -> tuple[int, ...]:
        """The shape that the graph wants one CHW image in. Refuses one that cannot fit."""
        channels, height, width = image
        if _is_flat(self.dims):
            shape = tuple(1 if side == 1 else math.prod(image) for side in self.dims)
        elif len(self.dims) == 2:
            shape = (height, width)
        else:
            shape = (channels, height, width) if self.layout == "nchw" else (height, width, channels)
        fits = all(side in (None, given) for side, given in zip(self.dims, shape, strict=True))
        if not fits or math.prod(shape) != math.prod(image):
            raise InputError(
                f"{self.name} takes an input of shape {_written((self.batch, *self.dims))}, but the images are"
                f" {height}×{width} in {'grey' if channels == 1 else 'colour'}; --size resizes them"
            )
        if _is_flat(self.dims) and channels > 1 and not self.layout_was_given:
            raise InputError(
                f"{self.name} takes flat rows, so say how colours are ordered in them:"
                " --layout flat for pixel by pixel, or --layout nchw for plane by plane"
            )
        return shape


def grows_with_batch(before: Sequence[int], after: Sequence[int], old_batch: int, new_batch: int) -> bool:
    """Whether a tensor's shape changed in just one dimension, and in step with the batch."""
    if len(before) != len(after):
        return False
    changed = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    return len(changed) == 1 and changed[0][0] * new_batch == changed[0][1] * old_batch


def fixed_batch(name: str, batch: int) -> InputError:
    return InputError(
        f"{name} only takes batches of {batch}, and filling one up would spend queries;"
        " export it with a dynamic batch, or a batch of 1"
    )


def _is_flat(dims: Dims) -> bool:
    return sum(side != 1 for side in dims) == 1


def _written(dims: Dims) -> str:
    return f"[{', '.join('any' if side is None else str(side) for side in dims)}]"
