"""What the attacker may do: the norm, the bound, the goal and the access, on the 8-bit grid."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from feint.bounds import WHITE as WHITE
from feint.bounds import parse_bound

Pixels = NDArray[np.uint8]
"""8-bit images, NCHW (or CHW for one)."""
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

Norm = Literal["linf", "l2"]
Access = Literal["label", "scores"]

_IMAGE_AXES = (-3, -2, -1)


@dataclass(frozen=True)
class Threat:
    """`eps` is in pixel units on [0, 1], or None without a bound. `mask` marks the HW pixels that may change."""

    norm: Norm = "linf"
    eps: float | None = 8 / WHITE
    minimise: bool = False
    targeted: bool = False
    access: Access = "label"
    mask: Bools | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, norm: str, eps: float | str, *, targeted: bool = False) -> "Threat":
        """Read the norm and the bound as users write them: `0.3`, `8/255`, `min` or `none`."""
        return cls(cast(Norm, norm), parse_bound(norm, eps), minimise=eps == "min", targeted=targeted)

    @property
    def radius(self) -> float:
        """The bound in grey levels: whole under L∞, infinite without a bound."""
        if self.eps is None:
            return math.inf
        levels = self.eps * WHITE
        # The slack keeps 8/255 at 8 levels after a trip through float32.
        return math.floor(levels + 1e-4) if self.norm == "linf" else levels

    @property
    def mask_digest(self) -> str | None:
        return None if self.mask is None else xxhash.xxh3_128_hexdigest(self.mask.tobytes())

    def size(self, change: Floats) -> Floats:
        """The norm of each change, in the units it is given in."""
        if self.norm == "linf":
            return cast(Floats, np.abs(change).max(axis=_IMAGE_AXES))
        return cast(Floats, np.sqrt(np.square(change).sum(axis=_IMAGE_AXES, dtype=np.float64)))

    def levels_between(self, originals: Pixels, examples: Pixels) -> Floats:
        return self.size(examples.astype(np.float32) - originals).astype(np.float64)

    def allows(self, originals: Pixels, examples: Pixels) -> Bools:
        """Whether each example is inside the bound and leaves everything outside the mask alone."""
        inside = self.levels_between(originals, examples) <= self.radius
        if self.mask is None:
            return inside
        return cast(Bools, inside & ~((examples != originals) & ~self.mask).any(axis=_IMAGE_AXES))

    def snap(self, originals: Pixels, points: Floats, radius: float | Floats | None = None) -> Pixels:
        """Move points, in grey levels, to 8-bit images within the mask and the bound (or a `radius` for each)."""
        limit = np.asarray(self.radius if radius is None else radius, np.float64)[..., None, None, None]
        change = np.clip(points, 0, WHITE).astype(np.float32, copy=False) - originals
        if self.mask is not None:
            change *= self.mask
        if self.norm == "linf":
            whole = np.floor(limit).astype(np.float32)
            change = np.clip(np.rint(change), -whole, whole)
        else:
            change = self._round_into_ball(change, limit)
        return cast(Pixels, (originals + change).astype(np.uint8))

    def _round_into_ball(self, change: Floats, limit: Floats) -> Floats:
        """Rounding lengthens a change, so shrink it until its rounded form fits."""
        reach, rounded = 0.999, np.rint(change)
        while (over := (size := self.size(rounded)[..., None, None, None]) > limit).any():
            change = change * np.where(over, reach * np.minimum(limit, size) / np.maximum(size, 1), 1).astype(
                np.float32
            )
            reach, rounded = reach**2, np.rint(change)
        return cast(Floats, rounded)
