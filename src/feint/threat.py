"""What the attacker may do: the norm, the bound, the goal and the access, on the 8-bit grid."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, cast

import numpy as np
import xxhash
from numpy.typing import NDArray

from feint.bounds import WHITE as WHITE
from feint.bounds import parse_bound
from feint.constraints import CONSTRAINTS, Constraint, Sparse

Pixels = NDArray[np.uint8]
"""8-bit images, NCHW (or CHW for one)."""
Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]

Norm = Literal["linf", "l2", "l0", "patch"]
Access = Literal["label", "scores"]

_IMAGE_AXES = (-3, -2, -1)
_NO_LIMIT = np.float32(1e9)
"""Finite, so that it can be divided."""


@dataclass(frozen=True)
class Threat:
    """`eps` is as `--eps` takes it, or None without a bound. `mask` marks the HW pixels that may change."""

    norm: Norm = "linf"
    eps: float | None = 8 / WHITE
    minimise: bool = False
    targeted: bool = False
    access: Access = "label"
    mask: Bools | None = field(default=None, compare=False, repr=False)

    @classmethod
    def parse(cls, norm: str, eps: float | str, *, targeted: bool = False) -> Threat:
        """Read the norm and the bound as users write them: `0.3`, `8/255`, `min` or `none`."""
        return cls(cast(Norm, norm), parse_bound(norm, eps), minimise=eps == "min", targeted=targeted)

    @property
    def constraint(self) -> Constraint:
        return CONSTRAINTS[self.norm]

    @property
    def sparse(self) -> bool:
        return isinstance(self.constraint, Sparse)

    @property
    def radius(self) -> float:
        """The bound for images in grey levels: whole except under L2, and infinite without a bound."""
        if self.eps is None:
            return math.inf
        radius = self.eps * self.constraint.unit
        # The slack keeps 8/255 at 8 levels after a trip through float32.
        return math.floor(radius + 1e-4) if self.constraint.whole else radius

    @property
    def mask_digest(self) -> str | None:
        return None if self.mask is None else xxhash.xxh3_128_hexdigest(self.mask.tobytes())

    def size(self, change: Floats) -> Floats:
        """The norm of each change."""
        return np.asarray(self.constraint.measure(change)[..., 0, 0, 0], np.float64)

    def levels_between(self, originals: Pixels, examples: Pixels) -> Floats:
        return self.size(np.subtract(examples, originals, dtype=np.int16 if self.constraint.whole else np.float64))

    def allows(self, originals: Pixels, examples: Pixels) -> Bools:
        """Whether each example is inside the bound and leaves everything outside the mask alone."""
        inside = self.levels_between(originals, examples) <= self.radius
        if self.mask is None:
            return inside
        return np.asarray(inside & ~((examples != originals) & ~self.mask).any(axis=_IMAGE_AXES))

    def snap(self, originals: Pixels, points: Floats, radius: float | Floats | None = None) -> Pixels:
        """Move points, in grey levels, to 8-bit images within the mask and the bound (or a `radius` for each)."""
        limit = np.asarray(self.radius if radius is None else radius, np.float32)[..., None, None, None]
        limit = np.minimum(np.floor(limit) if self.constraint.whole else limit, _NO_LIMIT)
        change = np.clip(points, 0, WHITE).astype(np.float32, copy=False) - originals
        if self.mask is not None:
            change *= self.mask
        change = self.constraint.round(self.constraint.project(change, limit), limit)
        return cast(Pixels, (originals + change).astype(np.uint8))
