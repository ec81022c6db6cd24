"""The set that a crafted image must stay in."""

from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from feint.constraints import Constraint, Room
from feint.threat import WHITE, Threat


@dataclass(frozen=True)
class Ball:
    """The images within `radius` of `centres` that differ from them only inside `mask`. White is 1."""

    centres: Tensor
    constraint: Constraint
    radius: Tensor | float
    mask: Tensor | None = None

    @classmethod
    def of(cls, threat: Threat, centres: Tensor, radius: Tensor | None = None) -> Ball:
        mask = None if threat.mask is None else torch.tensor(threat.mask, device=centres.device)
        return cls(
            centres, threat.constraint, threat.radius / threat.constraint.unit if radius is None else radius, mask
        )

    @property
    def radius_per_value(self) -> Tensor:
        """How far each value can move when all move alike."""
        return self.radius / self.measure(self.centres + 1)

    def rows(self, rows: Tensor) -> Ball:
        """The balls of some of the images, for one radius. A mask with four axes is each image's own."""
        mask = self.mask[rows] if self.mask is not None and self.mask.ndim == 4 else self.mask
        return replace(self, centres=self.centres[rows], mask=mask)

    def measure(self, points: Tensor) -> Tensor:
        """Each point's distance from its centre, shaped to broadcast."""
        return cast(Tensor, self.constraint.measure(points - self.centres).to(points.dtype))

    def project(self, points: Tensor) -> Tensor:
        change = self.masked(points.clamp(0, 1) - self.centres)
        return cast(Tensor, self.centres + self.constraint.project(change, self.radius))

    def sample(self, noise: Tensor) -> Tensor:
        """A random point for each centre, made from standard normal noise."""
        return self.project(self.centres + self.constraint.sample(self.masked(noise), self.radius, _room(self.centres)))

    def steepest(self, points: Tensor, gradient: Tensor) -> Tensor:
        """The step of length `radius` that most lowers a loss with this gradient."""
        return cast(Tensor, self.constraint.steepest(-self.masked(gradient), self.radius, _room(points)))

    def round(self, points: Tensor) -> Tensor:
        """Points of the ball, moved to 8-bit images that are still in it. The centres must be 8-bit images."""
        levels = self.constraint.round((points - self.centres) * WHITE, self.radius * self.constraint.unit)
        return cast(Tensor, self.centres + levels / WHITE)

    def masked(self, change: Tensor) -> Tensor:
        return change if self.mask is None else change * self.mask


def _room(points: Tensor) -> Room:
    return Room(-points, 1 - points)
