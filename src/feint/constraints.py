"""What each `--norm` means for a change to an image. The judge, the searches and the gradient loop all go by it.

A change is CHW or NCHW, in a NumPy array or a torch tensor, on any scale. Only what both libraries share is used.
"""

import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from feint.bounds import WHITE

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from torch import Tensor

Radius = Any
"""One number for all the images, or an array with one for each, shaped to broadcast."""

_IMAGE = {"axis": (-3, -2, -1), "keepdims": True}
_COLOURS = {"axis": -3, "keepdims": True}
_ROUNDING_BISECTIONS = 8


class Room(NamedTuple):
    """How far each value can fall, as a negative number, and how far it can rise."""

    down: Any
    up: Any

    def corner(self, direction: Any) -> Any:
        """The change that takes every value as far as it can go along `direction`."""
        return self.up * (direction > 0) + self.down * (direction < 0)


def lengths[Array: (NDArray[Any], Tensor)](change: Array) -> Array:
    """The L2 norm of each change, shaped to broadcast, and never 0."""
    squares: Any = change * change
    length: Array = (squares.sum(**_IMAGE) + 1e-24) ** 0.5
    return length


def _library(array: Any) -> Any:
    return sys.modules[type(array).__module__.partition(".")[0]]


class Constraint(ABC):
    unit: ClassVar[int] = WHITE
    """The radius, for images in grey levels, of an `--eps` of 1."""
    whole: ClassVar[bool] = True
    """Whether 8-bit images are whole numbers apart. Rounding then never takes a change out of a whole radius."""

    @abstractmethod
    def measure(self, change: Any) -> Any:
        """The size of each change, shaped to broadcast."""

    @abstractmethod
    def project(self, change: Any, radius: Radius) -> Any:
        """The nearest change within the radius."""

    @abstractmethod
    def steepest(self, direction: Any, radius: Radius, room: Room) -> Any:
        """The change of this radius that goes furthest along `direction`."""

    def sample(self, noise: Any, radius: Radius, room: Room) -> Any:
        """A random change, made from standard normal noise."""
        return self.steepest(noise, radius, room)

    def round(self, levels: Any, radius: Radius) -> Any:
        """A change within the radius, in grey levels, moved to whole levels without leaving it."""
        return levels.round()


class Linf(Constraint):
    def measure(self, change: Any) -> Any:
        return _library(change).amax(abs(change), **_IMAGE)

    def project(self, change: Any, radius: Radius) -> Any:
        return change.clip(-radius, radius)

    def steepest(self, direction: Any, radius: Radius, room: Room) -> Any:
        return _library(direction).sign(direction) * radius

    def sample(self, noise: Any, radius: Radius, room: Room) -> Any:
        """Nearly uniform."""
        return _library(noise).tanh(0.85 * noise) * radius

    def round(self, levels: Any, radius: Radius) -> Any:
        # The slack keeps a whole radius whole after a trip through float32.
        return self.project(levels.round(), (radius + 1e-3) // 1)


class L2(Constraint):
    whole = False

    def measure(self, change: Any) -> Any:
        return _library(change).sqrt((change * change).sum(**_IMAGE))

    def project(self, change: Any, radius: Radius) -> Any:
        return change * (radius / lengths(change)).clip(max=1)

    def steepest(self, direction: Any, radius: Radius, room: Room) -> Any:
        # Length spent on values that cannot move is lost.
        direction = direction * (room.corner(direction) != 0)
        return direction * (radius / lengths(direction))

    def round(self, levels: Any, radius: Radius) -> Any:
        """Rounds as many values up as fit. Plain rounding would erase a change that is spread thinly."""
        library, sizes, lift = _library(levels), abs(levels), 0 * lengths(levels)
        for bisection in range(1, _ROUNDING_BISECTIONS + 1):
            higher = lift + 0.5**bisection
            lift = library.where(lengths(library.floor(sizes + higher)) <= radius * (1 - 1e-6), higher, lift)
        return library.copysign(library.floor(sizes + lift), levels)


class Sparse(Constraint):
    """A few pixels may take any colour. Between whole radii, the outermost pixels change in part."""

    unit = 1

    @abstractmethod
    def support(self, worth: Any, radius: Radius) -> Any:
        """The allowed set of pixels that is worth most, as weights from 0 to 1. `worth` has one channel."""

    def project(self, change: Any, radius: Radius) -> Any:
        return change * self.support((change * change).sum(**_COLOURS), radius)

    def steepest(self, direction: Any, radius: Radius, room: Room) -> Any:
        corner = room.corner(direction)
        return corner * self.support((corner * direction).sum(**_COLOURS), radius)


class L0(Sparse):
    def measure(self, change: Any) -> Any:
        return (change != 0).any(**_COLOURS).sum(**_IMAGE)

    def support(self, worth: Any, radius: Radius) -> Any:
        ranks = (-worth).reshape(*worth.shape[:-2], -1).argsort(-1).argsort(-1).reshape(worth.shape)
        return (radius - _library(worth).asarray(ranks, dtype=worth.dtype)).clip(0, 1)


class Patch(Sparse):
    def measure(self, change: Any) -> Any:
        """The longer side of the box round the changed pixels."""
        changed = (change != 0).any(**_COLOURS)
        spans = [self._span(changed.any(axis=across, keepdims=True), along) for across, along in ((-1, -2), (-2, -1))]
        return _library(change).maximum(*spans)

    def support(self, worth: Any, radius: Radius) -> Any:
        library, (height, width) = _library(worth), worth.shape[-2:]
        rows, columns = self._windows(worth, height, radius), self._windows(worth, width, radius)
        best = (rows @ worth @ columns.mT).reshape(*worth.shape[:-2], -1).argmax(-1)[..., None, None]
        places = library.arange(height * width, device=worth.device).reshape(height, width)
        return rows.mT @ library.asarray(places == best, dtype=worth.dtype) @ columns

    def _span(self, changed: Any, axis: int) -> Any:
        seen = changed.cumsum(axis)
        after_the_last = seen - 1 * changed == changed.sum(**_IMAGE)
        return ((seen > 0) & ~after_the_last).sum(**_IMAGE)

    def _windows(self, like: Any, length: int, side: Radius) -> Any:
        """For each place where a window may start, the weight that it gives each pixel of a line."""
        pixels = _library(like).arange(length, dtype=like.dtype, device=like.device)
        offsets = pixels - pixels[:, None]
        return (side - offsets).clip(0, 1) * (offsets >= 0)


CONSTRAINTS: dict[str, Constraint] = {"linf": Linf(), "l2": L2(), "l0": L0(), "patch": Patch()}
