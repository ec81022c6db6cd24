"""A generator with its bound and its surrogate: from images to examples, with no query."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.crafting import Ball
from feint.crafting.losses import log_odds
from feint.errors import InputError
from feint.generators.networks import USUAL_WIDTH, Design, build_generator
from feint.generators.refining import Refiner
from feint.store import Arrays, Store
from feint.surrogates import Ensemble
from feint.surrogates.augment import mirror, shift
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
    transferring: bool = False
    """Whether the surrogate is too rough a copy to trust in detail. It is then met softened, on shifted images."""
    mirrored: bool = False
    steps: int = 0
    """Of gradient descent on the surrogate, after the generator's pass."""
    from_wave: bool = False
    """Whether the generator began as a square wave. The surrogate is blind to that, and refining would erase it."""
    clipped: bool = False
    """Whether the output is the change itself, clipped to the bound, as the paper's learning rates assume."""

    def conditions(self, goals: Tensor) -> Tensor:
        return goals if self.threat.targeted else torch.zeros_like(goals)

    def ball(self, images: Tensor) -> Ball:
        ball = Ball.of(self.threat, images)
        return ball if self.share == 1 else replace(ball, mask=ball.masked(self._salient(images, ball.mask)))

    def bounded(self, ball: Ball, output: Tensor) -> Tensor:
        """The generator's raw output as examples inside the bound."""
        images = ball.centres
        if self.clipped:
            return ball.project(images + output)
        if self.threat.norm != "linf":
            return ball.project(images + output * (2 * ball.radius / math.sqrt(images[0].numel())))
        # Spanning only what a pixel can reach leaves no output without a gradient, as clipping would.
        low, high = (images - ball.radius).clamp_min(0), (images + ball.radius).clamp_max(1)
        points = low + (high - low) * torch.sigmoid(2 * output)
        return points if ball.mask is None else ball.project(points)

    def view(self, examples: Tensor) -> Tensor:
        if not self.transferring:
            return examples
        return shift(mirror(examples) if self.mirrored else examples)

    def __call__(self, pixels: Pixels, goals: Ints, tick: Callable[[], None] = lambda: None) -> Pixels:
        device, refiner = self.surrogate.device, Refiner(self.surrogate, self.threat.targeted, self.steps, tick)
        roughly = partial(refiner.on_rough_copy, view=self.view, only_weak=self.from_wave)
        refine = roughly if self.transferring else refiner.on_replica

        @torch.no_grad()
        def part(rows: slice) -> Pixels:
            ball, wanted = self.ball(to_tensor(pixels[rows], device)), torch.tensor(goals[rows], device=device)
            examples = self.bounded(ball, self.generator(ball.centres, self.conditions(wanted)))
            if self.steps:
                examples = refine(ball, examples, wanted)
            return self.threat.snap(pixels[rows], to_levels(examples))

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
        store.save(
            "generator", weights_of(self.generator, "generator.") | others, facts | {"from wave": self.from_wave}
        )

    @classmethod
    def learnt(cls, store: Store, threat: Threat, device: torch.device, design: Design, share: float) -> Perturber:
        if (saved := store.load("generator")) is None:
            raise InputError("this run stopped before it had trained a generator")
        surrogate = Ensemble.learnt(store, device, to_craft=saved[1].get("transferring", False))
        return cls.described(saved_generator(design, *saved).to(device), threat, surrogate, share, saved[1])

    @classmethod
    def described(
        cls, generator: nn.Module, threat: Threat, surrogate: Ensemble, share: float, facts: dict[str, Any]
    ) -> Perturber:
        """`facts` are those that are saved with the generator. An earlier release saved fewer."""
        transferring, mirrored, from_wave, clipped = (
            facts.get(fact, False) for fact in ("transferring", "mirrored", "from wave", "clipped")
        )
        steps = facts.get("steps", 0)
        return cls(generator, threat, surrogate, share, transferring, mirrored, steps, from_wave, clipped)


def described_generator(design: Design, facts: dict[str, Any]) -> nn.Module:
    width, excitation = facts.get("width", USUAL_WIDTH), facts.get("excitation", False)
    return build_generator(design, tuple(facts["shape"]), facts["conditions"], width, excitation=excitation)


def saved_generator(design: Design, arrays: Arrays, facts: dict[str, Any]) -> nn.Module:
    generator = described_generator(design, facts)
    load_weights(generator, arrays, "generator.")
    return generator.eval()
