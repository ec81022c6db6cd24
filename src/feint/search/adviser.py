"""Surrogate gradients for the guided searches of many images at once."""

import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.arena import Arena
from feint.crafting import Ball, Objective, descend
from feint.crafting.constraints import lengths
from feint.crafting.loop import SteepestStep
from feint.search.guided import Advice, Foothold
from feint.surrogates import Ensemble
from feint.surrogates.augment import mirror, shift
from feint.surrogates.tensors import batches, to_tensor
from feint.threat import WHITE, Floats, Ints

_MOMENTUM = 0.8


class Adviser:
    """Each gradient step asks the next of the `guides`, on a shifted view, so that no one network is overfitted."""

    def __init__(self, arena: Arena, guides: Sequence[nn.Module], device: torch.device, *, mirrored: bool) -> None:
        self._arena, self._device, self._mirrored = arena, device, mirrored
        self._guides = [Ensemble([guide], ["guide"], device) for guide in guides]

    def advise(self, images: Ints, holds: Sequence[Foothold], sizes: Sequence[float], scatter: float) -> list[Advice]:
        """Take a step of each of `sizes` from every foothold, after a random one of `scatter`: shares of the radius."""
        advice: list[Advice] = []
        for rows in batches(np.broadcast_to(0, (len(images), *self._arena.images.shape[1:])), self._device):
            advice += self._advise_batch(images[rows], holds[rows], sizes, scatter)
        return advice

    def _advise_batch(
        self, images: Ints, holds: Sequence[Foothold], sizes: Sequence[float], scatter: float
    ) -> list[Advice]:
        arena = self._arena
        radius = self._tensor(np.array([hold.radius / WHITE for hold in holds], np.float32)[:, None, None, None])
        ball = Ball.of(arena.threat, to_tensor(arena.images[images], self._device), radius)
        start = ball.project(ball.centres + radius * self._tensor(np.stack([hold.direction for hold in holds])))
        step = SteepestStep(ball, sizes.__getitem__, _MOMENTUM, self._tensor(np.stack([h.velocity for h in holds])))
        if scatter:
            noise = functional.avg_pool2d(torch.randn_like(start), 5, 1, 2)
            start, step.velocity = ball.project(start + scatter * ball.steepest(start, noise)), 0
        goals, latest, turn = torch.tensor(arena.goals[images], device=self._device), start, int(torch.randint(99, ()))

        def gradient(points: Tensor) -> Tensor:
            nonlocal latest, turn
            turn += 1
            guide = self._guides[turn % len(self._guides)]
            latest = Objective(guide, goals, arena.threat.targeted, view=self._view).gradient(points)
            return latest

        change = descend(start, gradient, step, ball.project, len(sizes), arena.tick) - ball.centres
        directions = change / (radius if ball.norm == "linf" else lengths(change))
        slopes = -(latest / lengths(latest) + (1 - _MOMENTUM) * step.velocity)
        slopes = slopes * (slopes[0].numel() ** 0.5 / lengths(slopes))
        for hold, velocity in zip(holds, _arrays(torch.as_tensor(step.velocity)), strict=True):
            hold.velocity = velocity.copy()
        return [Advice(way.copy(), slope) for way, slope in zip(_arrays(directions), _arrays(slopes), strict=True)]

    def _view(self, points: Tensor) -> Tensor:
        if os.environ.get("NOSHIFT"):
            return points
        return shift(mirror(points) if self._mirrored else points)

    def _tensor(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._device, memory_format=torch.channels_last)


def _arrays(batch: Tensor) -> Floats:
    return batch.contiguous().cpu().numpy()
