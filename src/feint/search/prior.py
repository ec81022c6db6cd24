"""The surrogates' gradients, as a prior for the model's own. They are taken for many images at once."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from feint.arena import Arena
from feint.arithmetic import Arithmetic
from feint.crafting import Ball, Objective, descend
from feint.crafting.losses import lead_over, log_odds
from feint.crafting.sparse import SparseStep
from feint.search.case import Case, standardised
from feint.surrogates import Ensemble
from feint.surrogates.augment import blurred, jitter, mirror, shift, shrunk
from feint.surrogates.members import Member, weights_by_reach
from feint.surrogates.path import DifferentiablePath
from feint.surrogates.precision import MixedPrecision
from feint.surrogates.sharing import in_batches
from feint.surrogates.tensors import over_peak, to_levels
from feint.threat import WHITE, Floats

_MEMORY = 0.9
_RIVAL_WEIGHT = 0.7
_RIVAL_CLASSES = 4
_PHOTO_SIDE = 64
_BACK = 0.6


class GradientPrior:
    """Each call asks one of the `members`, as often as its weight says, on a random view, against overfitting."""

    def __init__(
        self, arena: Arena, members: Sequence[Member], arithmetic: Arithmetic, device: torch.device, *, mirrored: bool
    ) -> None:
        self._arena, self._members, self._arithmetic = arena, members, arithmetic
        self._device, self._mirrored = device, mirrored
        self._weights = weights_by_reach(members)
        self._turns = np.zeros(len(members))
        self.cost = 2 * float(self._weights @ [member.cost for member in members])
        """The arithmetic of one gradient."""

    def slopes(self, cases: Sequence[Case], changes: Sequence[Floats], rivals: Sequence[int]) -> list[Floats]:
        """The way towards the goal from each changed image, with a mean square of 1. A rival is a class, or −1."""
        member = self._next_member()
        points = np.stack([case.origin + change for case, change in zip(cases, changes, strict=True)], dtype=np.float32)
        classes = torch.tensor([(case.goal, rival) for case, rival in zip(cases, rivals, strict=True)])
        ensemble, view = Ensemble([MixedPrecision(member.guide)], [""], self._device), partial(self._view, member)

        def part(rows: slice) -> Floats:
            batch = torch.from_numpy(points[rows]).to(self._device, memory_format=torch.channels_last) / WHITE
            objective = Objective(ensemble, classes[rows].to(self._device), self._arena.threat.targeted, _loss, view)
            gradient = objective.gradient(batch.clamp(0, 1)).nan_to_num(0, 0, 0)
            if member.smoothing:
                gradient = gradient.lerp(blurred(blurred(gradient)), member.smoothing)
            return over_peak(-gradient).contiguous().cpu().numpy()

        slopes = np.concatenate(in_batches(part, len(points), points.shape[1:], self._device))
        self._arithmetic.used += 2 * member.cost * len(points)
        self._arena.tick()
        return [standardised(case.masked(slope)) for case, slope in zip(cases, slopes, strict=True)]

    def descend(
        self,
        cases: Sequence[Case],
        radii: Sequence[float],
        rivals: Sequence[int],
        steps: int,
        starts: Sequence[Floats] | None = None,
    ) -> list[Floats]:
        """Directions by dual averaging: each is a running sum of the slopes at the points that it has led to.

        A start weighs as much as it is long, beside a slope. What is returned can be passed in again to go on.
        """
        if self._arena.threat.sparse:
            return self._descend_sparsely(cases, radii, rivals, steps)
        sums = [np.zeros_like(case.origin) for case in cases] if starts is None else list(starts)
        for _ in range(steps):
            # An example moves a surrogate further than it does the model, so slopes short of it are the truer.
            share = _BACK + (1 - _BACK) * float(torch.rand(()))
            changes = [case.steepest(way, share * radius) for case, way, radius in zip(cases, sums, radii, strict=True)]
            sums = [_MEMORY * way + slope for way, slope in zip(sums, self.slopes(cases, changes, rivals), strict=True)]
        return sums

    def _descend_sparsely(
        self, cases: Sequence[Case], radii: Sequence[float], rivals: Sequence[int], steps: int
    ) -> list[Floats]:
        centres = torch.from_numpy(np.stack([case.origin for case in cases])) / WHITE
        ball = Ball.of(self._arena.threat, centres, torch.tensor(radii, dtype=torch.float32).view(-1, 1, 1, 1))
        step = SparseStep(ball, steps, torch.randn_like(centres) * torch.rand(len(cases), 1, 1, 1))

        def gradient(points: Tensor) -> Tensor:
            return -torch.from_numpy(np.stack(self.slopes(cases, list(to_levels(points - centres)), rivals)))

        descend(centres, gradient, step, lambda points: points, steps)
        return [standardised(direction) for direction in step.directions().numpy()]

    def random_rivals(self, cases: Sequence[Case]) -> list[int]:
        """One of the likeliest wrong classes for each image. The likeliest of all may not be the nearest."""
        arena, images = self._arena, np.array([case.index for case in cases])
        best = self._members[int(self._weights.argmax())]
        logits = Ensemble([MixedPrecision(best.guide)], [""], self._device).logits(arena.images[images])[0].numpy()
        logits[np.arange(len(cases)), arena.goals[images]] = -np.inf
        likeliest = np.argsort(-logits, axis=1)[:, : min(_RIVAL_CLASSES, arena.classes - 1)]
        return [int(case.rng.choice(classes)) for case, classes in zip(cases, likeliest, strict=True)]

    def _next_member(self) -> Member:
        """Weighted round robin, which follows the weights even over a few calls."""
        self._turns += self._weights
        self._turns[place := int(self._turns.argmax())] -= 1
        return self._members[place]

    def _view(self, member: Member, points: Tensor) -> Tensor:
        photograph = min(points.shape[2:]) >= _PHOTO_SIDE
        move: Callable[[Tensor], Tensor] = shrunk if photograph else shift
        # The user's surrogates have the whole pipeline in front of them already.
        if self._arena.compression and member.kind:
            points = DifferentiablePath(self._arena.compression)(points)
        points = mirror(points) if self._mirrored else points
        points = move(points) if member.shifting is None or torch.rand(()) < member.shifting else points
        return jitter(points) if photograph else points


def _loss(logits: Tensor, classes: Tensor, targeted: bool) -> Tensor:
    """The surrogate's own log-odds, mixed with the lead over the class that competes in the model."""
    goals, rivals = classes.T
    lead = lead_over(logits, goals, rivals.clamp_min(0)) * (-1 if targeted else 1)
    return torch.lerp(log_odds(logits, goals, targeted), lead, _RIVAL_WEIGHT * (rivals >= 0).to(lead.dtype))
