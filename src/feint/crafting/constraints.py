"""The set that a crafted image must stay in."""

from dataclasses import dataclass

import torch
from torch import Tensor

from feint.threat import WHITE, Norm, Threat


def lengths(batch: Tensor) -> Tensor:
    """The L2 norm of each image, shaped to broadcast, and never 0."""
    return batch.square().sum((1, 2, 3), keepdim=True).clamp_min(1e-24).sqrt()


@dataclass(frozen=True)
class Ball:
    """The images within `radius` (one, or one for each) of `centres` that differ from them only inside `mask`."""

    centres: Tensor
    norm: Norm
    radius: Tensor | float
    mask: Tensor | None = None

    @classmethod
    def of(cls, threat: Threat, centres: Tensor, radius: Tensor | None = None) -> "Ball":
        mask = None if threat.mask is None else torch.tensor(threat.mask, device=centres.device)
        return cls(centres, threat.norm, threat.radius / WHITE if radius is None else radius, mask)

    def project(self, points: Tensor) -> Tensor:
        change = points.clamp(0, 1) - self.centres
        if self.mask is not None:
            change = change * self.mask
        if self.norm == "linf":
            return self.centres + change.clamp(-self.radius, self.radius)  # type: ignore[arg-type]
        return self.centres + change * (self.radius / lengths(change)).clamp(max=1)

    def steepest(self, points: Tensor, gradient: Tensor) -> Tensor:
        """The step of length `radius` that most lowers a loss with this gradient."""
        if self.norm == "linf":
            return -self.radius * gradient.sign()
        # Under L2, length spent on pixels that cannot move is lost.
        movable = torch.where(gradient > 0, points > 0, points < 1)
        gradient = gradient * (movable if self.mask is None else movable & self.mask)
        return -self.radius * gradient / lengths(gradient)
