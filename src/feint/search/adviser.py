"""Surrogate gradients for the guided searches of many images at once."""

from collections.abc import Sequence
from itertools import chain, cycle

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
from feint.surrogates.networks import multiplications
from feint.surrogates.sharing import in_batches
from feint.surrogates.tensors import to_tensor
from feint.threat import WHITE, Floats, Ints

_MOMENTUM = 0.8
_WHOLE_DESCENT = np.linspace(0.4, 0.1, 14).tolist()
_STEP = 0.22
"""Like the sizes of a whole descent, a share of the radius."""
_CHEAP_GUIDE = 2.5e7
"""Multiplications. Below this, gradients cost little enough to take one for each query."""
_RIVAL_CLASSES = 4


class Adviser:
    """Each gradient step asks the next of the `guides`, on a shifted view, so that no one network is overfitted.

    The first advice is a whole descent. Later advice is a few steps further or, now and then, a whole descent from
    somewhere else, which gets a search out of a poor basin and shows the surrogates other parts of the boundary.
    """

    def __init__(self, arena: Arena, guides: Sequence[nn.Module], device: torch.device, *, mirrored: bool) -> None:
        self._arena, self._device, self._mirrored = arena, device, mirrored
        self._guides = cycle([Ensemble([guide], ["guide"], device) for guide in guides])
        cheap = np.mean([multiplications(guide, arena.images.shape[1:], device) for guide in guides]) < _CHEAP_GUIDE
        self._steps, self._windows, self._restart_every = (4, 3, 4) if cheap else (2, 6, 16)
        self.rounds = 0

    def advise(self, images: Ints, holds: Sequence[Foothold]) -> list[Advice]:
        shape = self._arena.images.shape[1:]
        parts = in_batches(lambda rows: self._advise_batch(images[rows], holds[rows]), len(images), shape, self._device)
        self.rounds += 1
        return list(chain(*parts))

    def _advise_batch(self, images: Ints, holds: Sequence[Foothold]) -> list[Advice]:
        arena, whole = self._arena, self.rounds % self._restart_every == 0
        radius = self._tensor(np.array([hold.radius / WHITE for hold in holds], np.float32)[:, None, None, None])
        ball = Ball.of(arena.threat, to_tensor(arena.images[images], self._device), radius)
        start = ball.project(ball.centres + radius * self._tensor(np.stack([hold.direction for hold in holds])))
        goals, targeted = torch.tensor(arena.goals[images], device=self._device), arena.threat.targeted
        sizes = _WHOLE_DESCENT if whole else [_STEP] * self._steps
        step = SteepestStep(ball, sizes.__getitem__, _MOMENTUM)
        if not whole:
            step.velocity = self._tensor(np.stack([hold.velocity for hold in holds]))
        elif self.rounds:
            start = self._scatter(ball, start)
            if not targeted:
                goals, targeted = self._rivals(start, goals), True
        latest = start

        def gradient(points: Tensor) -> Tensor:
            nonlocal latest
            latest = Objective(next(self._guides), goals, targeted, view=self._view).gradient(points)
            return latest

        change = descend(start, gradient, step, ball.project, len(sizes), arena.tick) - ball.centres
        directions = change / (radius if ball.norm == "linf" else lengths(change))
        velocities = torch.as_tensor(step.velocity)
        slopes = -(latest / lengths(latest) + (1 - _MOMENTUM) * velocities)
        slopes = slopes * (slopes[0].numel() ** 0.5 / lengths(slopes))
        parts = zip(holds, _arrays(directions), _arrays(slopes), _arrays(velocities), strict=True)
        return [Advice(way, slope, velocity, self._windows_for(hold, whole)) for hold, way, slope, velocity in parts]

    def _windows_for(self, hold: Foothold, whole: bool) -> int:
        """An image that has resisted for long gains less from each fresh gradient."""
        return 0 if whole else round(self._windows * min(8, 1 + hold.turns / 100))

    def _scatter(self, ball: Ball, points: Tensor) -> Tensor:
        noise = functional.avg_pool2d(torch.randn_like(points), 5, 1, 2)
        points = points if self._arena.threat.targeted else ball.centres
        return ball.project(points + (1.5 if self._arena.threat.targeted else 0.5) * ball.steepest(points, noise))

    @torch.no_grad()
    def _rivals(self, points: Tensor, labels: Tensor) -> Tensor:
        """One of the likeliest wrong classes for each image. The surrogate's first choice may not be the nearest."""
        logits = next(self._guides).members[0](points).scatter(1, labels[:, None], -torch.inf)
        likeliest: Tensor = logits.topk(min(_RIVAL_CLASSES, logits.shape[1] - 1)).indices
        return likeliest.gather(1, torch.randint_like(labels, likeliest.shape[1])[:, None])[:, 0]

    def _view(self, points: Tensor) -> Tensor:
        return shift(mirror(points) if self._mirrored else points)

    def _tensor(self, array: Floats) -> Tensor:
        return torch.from_numpy(array).to(self._device, memory_format=torch.channels_last)


def _arrays(batch: Tensor) -> list[Floats]:
    """Copies, so that one image's array does not keep the whole batch in memory."""
    return [array.copy() for array in batch.contiguous().cpu().numpy()]
