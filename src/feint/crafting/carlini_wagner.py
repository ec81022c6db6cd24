"""Carlini and Wagner's L2 attack, on a weighted ensemble."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from feint.crafting.losses import margin
from feint.surrogates import Ensemble
from feint.surrogates.adam import Adam

_INSIDE = 0.99  # keeps black and white pixels off the flat ends of tanh


@dataclass(frozen=True)
class CarliniWagner:
    """Minimises ‖δ‖² + c · Σ weight · max(margin, −confidence) in tanh space, with a search on c for each image.

    Each value of c starts from where the last one ended, which needs far fewer steps than starting again.
    """

    confidence: float = 10
    searches: int = 5
    steps: int = 30
    rate: float = 0.1
    first_constant: float = 1

    def __call__(
        self,
        ensemble: Ensemble,
        originals: Tensor,
        goals: Tensor,
        targeted: bool,
        mask: Tensor | None = None,
        tick: Callable[[], None] = lambda: None,
    ) -> Tensor:
        """The closest point at which every member's margin reached the confidence, else the nearest miss."""
        latent = torch.atanh((2 * originals - 1) * _INSIDE).requires_grad_()
        optimiser = Adam([latent], betas=(0.8, 0.95))
        constant = originals.new_full((len(originals),), self.first_constant)
        low, high = torch.zeros_like(constant), torch.full_like(constant, torch.inf)
        best, best_size, best_shortfall = originals.clone(), high.clone(), high.clone()
        weights = originals.new_tensor(ensemble.weights)

        for _ in range(self.searches):
            reached = torch.zeros_like(constant, dtype=torch.bool)
            for step in range(self.steps):
                with torch.enable_grad():
                    points = (torch.tanh(latent) / _INSIDE + 1) / 2
                    # Clipped in value only, so that a saturated pixel can still come back.
                    points = points + (points.clamp(0, 1) - points).detach()
                    points = points if mask is None else torch.where(mask, points, originals)
                    margins = torch.stack([margin(member(points), goals, targeted) for member in ensemble.members])
                    shortfall = weights @ (margins + self.confidence).relu()
                    size = (points - originals).square().sum((1, 2, 3))
                    latent.grad = torch.autograd.grad((size + constant * shortfall).sum(), latent)[0]
                shortfall, size = shortfall.detach(), size.detach()
                better = (shortfall < best_shortfall) | ((shortfall == 0) & (size < best_size))
                best = torch.where(better[:, None, None, None], points.detach(), best)
                best_size, best_shortfall = size.where(better, best_size), shortfall.where(better, best_shortfall)
                if step >= self.steps // 2:
                    reached |= shortfall == 0
                optimiser.step(self.rate)
                tick()
            low, high = low.where(reached, constant), constant.where(reached, high)
            constant = torch.where(high.isinf(), constant * 10, torch.where(low > 0, (low * high).sqrt(), high / 3))
        return best
