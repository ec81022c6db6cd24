"""A generator with its bound: one pass from images to examples."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.crafting import Ball
from feint.crafting.losses import log_odds
from feint.errors import InputError
from feint.generators.networks import USUAL_WIDTH, Design, build_generator
from feint.store import Arrays, Store
from feint.surrogates import Ensemble
from feint.surrogates.sharing import in_batches
from feint.surrogates.tensors import load_weights, to_levels, to_tensor, weights_of
from feint.threat import Ints, Pixels, Threat


@dataclass(frozen=True)
class Perturber:
    """Below a `share` of 1, only that share of each image may change: the part most salient to the `surrogate`."""

    generator: nn.Module
    threat: Threat
    surrogate: Ensemble
    share: float = 1

    def conditions(self, goals: Tensor) -> Tensor:
        return goals if self.threat.targeted else torch.zeros_like(goals)

    def bounded(self, images: Tensor, output: Tensor) -> Tensor:
        """The generator's raw output as examples inside the bound."""
        ball = Ball.of(self.threat, images)
        if self.threat.norm == "linf":
            # Spanning only what a pixel can reach leaves no output without a gradient, as clipping would.
            low, high = (images - ball.radius).clamp_min(0), (images + ball.radius).clamp_max(1)
            points = low + (high - low) * torch.sigmoid(2 * output)
        else:
            points = images + output * (2 * ball.radius / math.sqrt(images[0].numel()))
        if self.share < 1:
            points = torch.where(self._salient(images, ball.mask), points, images)
        return points if self.threat.norm == "linf" and ball.mask is None else ball.project(points)

    def __call__(self, pixels: Pixels, goals: Ints) -> Pixels:
        device = self.surrogate.device

        @torch.no_grad()
        def part(rows: slice) -> Pixels:
            images = to_tensor(pixels[rows], device)
            output = self.generator(images, self.conditions(torch.tensor(goals[rows], device=device)))
            return self.threat.snap(pixels[rows], to_levels(self.bounded(images, output)))

        return np.concatenate(in_batches(part, len(pixels), pixels.shape[1:], device))

    @torch.enable_grad()
    def _salient(self, images: Tensor, mask: Tensor | None) -> Tensor:
        leaf = images.detach().requires_grad_()
        logits = self.surrogate.members[0](leaf)
        gradient = torch.autograd.grad(log_odds(logits, logits.argmax(1), False).sum(), leaf)[0]
        saliency = functional.avg_pool2d(gradient.abs().sum(1, keepdim=True), 3, 1, 1)
        saliency = (saliency if mask is None else saliency * mask).flatten(1)
        chosen = saliency.topk(max(1, int(self.share * saliency.shape[1]))).indices
        return torch.zeros_like(saliency, dtype=torch.bool).scatter_(1, chosen, True).view_as(images[:, :1])

    def save(self, store: Store, others: Arrays, facts: dict[str, Any]) -> None:
        store.save("generator", weights_of(self.generator, "generator.") | others, facts)

    @classmethod
    def learnt(cls, store: Store, threat: Threat, device: torch.device, design: Design, share: float) -> Perturber:
        if (saved := store.load("generator")) is None:
            raise InputError("this run stopped before it had trained a generator")
        return cls(saved_generator(design, *saved).to(device), threat, Ensemble.learnt(store, device), share)


def described_generator(design: Design, facts: dict[str, Any]) -> nn.Module:
    width, excitation = facts.get("width", USUAL_WIDTH), facts.get("excitation", False)
    return build_generator(design, tuple(facts["shape"]), facts["conditions"], width, excitation=excitation)


def saved_generator(design: Design, arrays: Arrays, facts: dict[str, Any]) -> nn.Module:
    generator = described_generator(design, facts)
    load_weights(generator, arrays, "generator.")
    return generator.eval()
