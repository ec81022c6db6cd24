"""What each norm means for a batch of changes. The gradient loop knows a norm only through this interface."""

from typing import Protocol

import torch
from torch import Tensor

Radius = Tensor | float
"""One for all the images, or one for each, shaped to broadcast."""

_ROUNDING_BISECTIONS = 8


def lengths(batch: Tensor) -> Tensor:
    """The L2 norm of each image, shaped to broadcast, and never 0."""
    return batch.square().sum((1, 2, 3), keepdim=True).clamp_min(1e-24).sqrt()


class Geometry(Protocol):
    def measure(self, change: Tensor) -> Tensor:
        """The norm of each change, shaped to broadcast."""

    def project(self, change: Tensor, radius: Radius) -> Tensor:
        """The nearest change within the radius."""

    def sample(self, noise: Tensor, radius: Radius) -> Tensor:
        """A random change, made from standard normal noise."""

    def steepest(self, points: Tensor, gradient: Tensor, radius: Radius) -> Tensor:
        """The change of this radius that most lowers a loss with this gradient."""

    def round(self, levels: Tensor, radius: Radius) -> Tensor:
        """A change within the radius, both in grey levels, moved to whole levels without leaving it."""


class Linf:
    def measure(self, change: Tensor) -> Tensor:
        return change.abs().amax((1, 2, 3), keepdim=True)

    def project(self, change: Tensor, radius: Radius) -> Tensor:
        return change.clamp(-radius, radius)  # type: ignore[arg-type]

    def sample(self, noise: Tensor, radius: Radius) -> Tensor:
        return torch.erf(noise * 0.5**0.5) * radius

    def steepest(self, points: Tensor, gradient: Tensor, radius: Radius) -> Tensor:
        return -radius * gradient.sign()

    def round(self, levels: Tensor, radius: Radius) -> Tensor:
        # The slack keeps a whole radius whole after a trip through float32.
        return self.project(levels.round(), (radius + 1e-3) // 1)


class L2:
    def measure(self, change: Tensor) -> Tensor:
        return lengths(change)

    def project(self, change: Tensor, radius: Radius) -> Tensor:
        return change * torch.clamp(radius / lengths(change), max=1)

    def sample(self, noise: Tensor, radius: Radius) -> Tensor:
        return noise / lengths(noise) * radius

    def steepest(self, points: Tensor, gradient: Tensor, radius: Radius) -> Tensor:
        # Length spent on pixels that cannot move is lost.
        gradient = gradient * torch.where(gradient > 0, points > 0, points < 1)
        return gradient / lengths(gradient) * -radius

    def round(self, levels: Tensor, radius: Radius) -> Tensor:
        """Rounds as many values up as fit. Plain rounding would erase a change that is spread thinly."""
        sizes, lift = levels.abs(), levels.new_zeros((len(levels), 1, 1, 1))
        for bisection in range(1, _ROUNDING_BISECTIONS + 1):
            higher = lift + 0.5**bisection
            lift = torch.where(lengths((sizes + higher).floor_()) <= radius, higher, lift)
        return (sizes + lift).floor_().copysign_(levels)


GEOMETRIES: dict[str, Geometry] = {"linf": Linf(), "l2": L2()}
