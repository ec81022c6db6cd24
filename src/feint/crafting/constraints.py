"""The set that a crafted image must stay in."""

from dataclasses import dataclass

import torch
from torch import Tensor

from feint.crafting.norms import GEOMETRIES, Radius
from feint.crafting.norms import lengths as lengths
from feint.threat import WHITE, Norm, Threat


@dataclass(frozen=True)
class Ball:
    """The images within `radius` of `centres` that differ from them only inside `mask`."""

    centres: Tensor
    norm: Norm
    radius: Radius
    mask: Tensor | None = None

    @classmethod
    def of(cls, threat: Threat, centres: Tensor, radius: Tensor | None = None) -> "Ball":
        mask = None if threat.mask is None else torch.tensor(threat.mask, device=centres.device)
        return cls(centres, threat.norm, threat.radius / WHITE if radius is None else radius, mask)

    def measure(self, points: Tensor) -> Tensor:
        """Each point's distance from its centre, shaped to broadcast."""
        return GEOMETRIES[self.norm].measure(points - self.centres)

    def project(self, points: Tensor) -> Tensor:
        change = self._masked(points.clamp(0, 1) - self.centres)
        return self.centres + GEOMETRIES[self.norm].project(change, self.radius)

    def sample(self, noise: Tensor) -> Tensor:
        """A random point for each centre, made from standard normal noise."""
        return self.project(self.centres + GEOMETRIES[self.norm].sample(self._masked(noise), self.radius))

    def steepest(self, points: Tensor, gradient: Tensor) -> Tensor:
        """The step of length `radius` that most lowers a loss with this gradient."""
        return GEOMETRIES[self.norm].steepest(points, self._masked(gradient), self.radius)

    def round(self, points: Tensor) -> Tensor:
        """Points of the ball, moved to 8-bit images that are still in it. The centres must be 8-bit images."""
        levels = GEOMETRIES[self.norm].round((points - self.centres) * WHITE, self.radius * WHITE)
        return self.centres + levels / WHITE

    def _masked(self, change: Tensor) -> Tensor:
        return change if self.mask is None else change * self.mask
