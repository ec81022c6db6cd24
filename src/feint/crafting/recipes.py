"""The named ways to craft, from 8-bit images to 8-bit examples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from feint.constraints import Sparse
from feint.crafting.carlini_wagner import CarliniWagner
from feint.crafting.constraints import Ball
from feint.crafting.loop import Objective, SteepestStep, descend
from feint.crafting.losses import cross_entropy
from feint.crafting.sparse import SparseStep
from feint.errors import InputError
from feint.surrogates import Ensemble
from feint.surrogates.augment import shrink_and_pad
from feint.surrogates.sharing import in_batches
from feint.surrogates.tensors import to_levels, to_tensor
from feint.threat import Ints, Pixels, Threat

Method = Literal["auto", "fgsm", "pgd", "momentum", "diverse", "cw"]


@dataclass(frozen=True)
class Crafter:
    """`auto` is momentum within a bound, and Carlini–Wagner without one. `diverse` adds input diversity."""

    method: Method = "auto"
    steps: int = 30
    confidence: float = 10

    def check(self, threat: Threat) -> None:
        if threat.eps is None and self.method not in ("auto", "cw"):
            raise InputError(f"crafting with {self.method} needs a number for --eps")
        if threat.sparse and (threat.eps is None or self.method not in ("auto", "diverse")):
            raise InputError(f"crafting under --norm {threat.norm} needs a number for --eps, and the method auto")
        if self.steps < 1:
            raise InputError("the setting steps is at least 1")

    def __call__(
        self,
        ensemble: Ensemble,
        threat: Threat,
        images: Pixels,
        goals: Ints,
        *,
        scatter: bool = False,
        tick: Callable[[], None] = lambda: None,
    ) -> Pixels:
        def part(rows: slice) -> Pixels:
            ball = Ball.of(threat, to_tensor(images[rows], ensemble.device))
            wanted = torch.tensor(goals[rows], device=ensemble.device)
            if self.method == "cw" or threat.eps is None:
                attack = CarliniWagner(self.confidence, steps=self.steps)
                points = attack(ensemble, ball.centres, wanted, threat.targeted, ball.mask, tick)
            else:
                points = self._within(ball, ensemble, wanted, threat.targeted, scatter, tick)
            return threat.snap(images[rows], to_levels(points))

        return np.concatenate(in_batches(part, len(images), images.shape[1:], ensemble.device))

    def _within(
        self, ball: Ball, ensemble: Ensemble, goals: Tensor, targeted: bool, scatter: bool, tick: Callable[[], None]
    ) -> Tensor:
        start, steps = ball.centres, self.steps
        if isinstance(ball.constraint, Sparse):
            choice = SparseStep(ball, steps, scatter * torch.randn_like(start))
            return descend(start, Objective(ensemble, goals, targeted).gradient, choice, ball.project, steps, tick)
        if self.method == "fgsm":
            objective = Objective(ensemble, goals, targeted, cross_entropy)
            return descend(start, objective.gradient, SteepestStep(ball, lambda _: 1), ball.project, 1, tick)
        if scatter or self.method == "pgd":
            start = ball.project(start + torch.rand_like(start) * ball.steepest(start, torch.randn_like(start)))
        if self.method == "pgd":
            objective = Objective(ensemble, goals, targeted, cross_entropy)
            step = SteepestStep(ball, lambda _: min(1, 2.5 / steps))
        else:
            view = shrink_and_pad if self.method == "diverse" else lambda points: points
            objective = Objective(ensemble, goals, targeted, view=view)
            step = SteepestStep(ball, lambda number: 0.3 + 0.25 * math.cos(math.pi * number / steps), momentum=0.8)
        return descend(start, objective.gradient, step, ball.project, steps, tick)
