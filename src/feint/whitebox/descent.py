"""One stage on a group of images: the gradient loop, watched for examples at every step."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from feint.crafting import Ball, descend
from feint.crafting.apgd import ApgdStep
from feint.crafting.loop import SteepestStep, Step
from feint.crafting.losses import lead_over, log_odds, margin
from feint.crafting.sparse import SparseStep, SwapStep
from feint.surrogates.tensors import batch_size, to_pixels
from feint.threat import Ints, Pixels, Threat
from feint.whitebox.findings import Findings
from feint.whitebox.replica import Replica
from feint.whitebox.soft_gradients import softened_at
from feint.whitebox.stages import CLOSEST, Stage

_DECISIVE_GAP = -1e-4
"""Nearer to the boundary, an example might not survive the rounding of another batch or machine."""
_FIRST_SHRINK, _LAST_SHRINK = 0.2, 0.002
"""Without a bound: the share by which a radius changes in a step."""


@dataclass(frozen=True)
class Problem:
    """`goals` are columns of the replica's logits. `offer` keeps in `findings` the examples that are confirmed."""

    replica: Replica
    threat: Threat
    originals: Pixels
    goals: Ints
    seed: int
    findings: Findings
    offer: Callable[[list[int], Pixels], None]
    tick: Callable[[], None]


class Descent:
    """Each image has a row for each of the stage's rivals. Gradients are taken at 8-bit images.

    Within a bound, the step is APGD's, and an image's rows end with its first example. Without one, each row's radius
    shrinks while it fools the model and grows while it does not, as in FMN (Pintor et al., 2021).
    """

    def __init__(self, problem: Problem, number: int, images: list[int], clean_logits: Tensor) -> None:
        self._problem, self._stage, self._number = problem, problem.findings.stages[number], number
        self._targeted, self._bounded = problem.threat.targeted, problem.findings.bounded
        ranks = _ranks_among(self._stage, clean_logits.shape[1])
        self._images = [image for image in images for _ in ranks]
        self._goals = torch.from_numpy(problem.goals[self._images]).to(problem.replica.device)
        clean = clean_logits.repeat_interleave(len(ranks), 0)
        self._clean_margins = margin(clean, self._goals, self._targeted).clamp_min(1e-6)
        self._rivals = self._choose_rivals(ranks * len(images), clean)
        centres = problem.replica.tensor(problem.originals[self._images])
        self._unit = problem.threat.constraint.unit
        self._radius = centres.new_zeros((len(centres), 1, 1, 1))
        self._ball = Ball.of(problem.threat, centres, None if self._bounded else self._radius)
        self._live = torch.arange(len(centres), device=problem.replica.device)
        self._losses = centres.new_zeros(len(centres))
        self._gaps, self._closest = torch.full_like(self._losses, torch.inf), torch.zeros_like(self._goals)
        self._steps_taken = 0

    def run(self) -> None:
        stage, ball = self._stage, self._ball
        if not self._images:
            return
        if not self._bounded:
            self._radius.copy_(self._nearest().nan_to_num(posinf=1 / self._unit))
        step: Step
        start = ball.centres
        if self._problem.threat.norm == "l0":
            step = SwapStep(ball, stage.steps, lambda: self._losses)
        elif self._problem.threat.norm == "patch":
            step = SparseStep(ball, stage.steps, self._noise() * (not stage.from_original))
        else:
            start = start if stage.from_original else ball.sample(self._noise())
            if self._bounded:
                step = ApgdStep(ball, stage.steps, lambda: self._losses, stage.size)
            else:
                step = SteepestStep(ball, lambda number: _annealed(stage.size, 0.05, number / stage.steps), 0.5)
        descend(start, self._gradient, step, ball.project, stage.steps, self._problem.tick, lambda: not len(self._live))
        for image, gap, closest in zip(
            self._images, self._gaps.clamp_min(0).tolist(), self._closest.tolist(), strict=True
        ):
            if gap < (finding := self._problem.findings.images[image]).gap:
                finding.gap, finding.closest = gap, closest

    def _choose_rivals(self, ranks: list[int | None], clean: Tensor) -> Tensor:
        """A class for each row to aim at. A row whose rival is its own goal descends on cross-entropy."""
        likeliest = clean.scatter(1, self._goals[:, None], -torch.inf).argsort(dim=1, descending=True).cpu()
        rivals = self._goals.tolist()
        for row, rank in enumerate([] if self._targeted else ranks):
            closest = self._problem.findings.images[self._images[row]].closest
            if rank is not None:
                rivals[row] = closest if rank == CLOSEST and closest is not None else int(likeliest[row, max(rank, 0)])
        return self._goals.new_tensor(rivals)

    def _noise(self) -> Tensor:
        """Seeded for each image, so that a resumed run starts where an unbroken one would."""
        images = dict.fromkeys(self._images)
        shape = (len(self._images) // len(images), *self._ball.centres.shape[1:])
        streams = (np.random.default_rng([self._problem.seed, image, self._number]) for image in images)
        noise = np.concatenate([stream.standard_normal(shape, np.float32) for stream in streams])
        return torch.from_numpy(noise).to(self._problem.replica.device)

    def _gradient(self, points: Tensor) -> Tensor:
        progress = self._steps_taken / self._stage.steps
        self._steps_taken += 1
        points, gradient = self._ball.round(points), torch.zeros_like(points)
        gaps = torch.full_like(self._gaps, torch.inf)
        for rows in self._live.split(batch_size(points.shape[1:], points.device)):
            gradient[rows], gaps[rows] = self._evaluate(rows, points[rows], progress)
        fooling = gaps < _DECISIVE_GAP
        if self._bounded:
            self._offer(fooling, points)
        else:
            self._offer(fooling & (self._ball.measure(points) < self._nearest()).flatten(), points)
            self._adapt_radius(fooling.view_as(self._radius), _annealed(_FIRST_SHRINK, _LAST_SHRINK, progress))
        return gradient.nan_to_num_()

    def _evaluate(self, rows: Tensor, points: Tensor, progress: float) -> tuple[Tensor, Tensor]:
        """The gradient of the rows' losses, and the share of their clean margins that is left."""
        goals, rivals = self._goals[rows], self._rivals[rows]
        with softened_at(progress) if self._stage.soft else nullcontext():
            logits = self._problem.replica.module(points.requires_grad_())
        losses = torch.where(rivals == goals, log_odds(logits, goals, self._targeted), lead_over(logits, goals, rivals))
        (gradient,) = torch.autograd.grad(losses.sum(), points)
        logits, self._losses[rows] = logits.detach(), losses.detach()
        gaps = margin(logits, goals, self._targeted) / self._clean_margins[rows]
        nearer = gaps < self._gaps[rows]
        self._gaps[rows[nearer]] = gaps[nearer]
        self._closest[rows[nearer]] = logits.scatter(1, goals[:, None], -torch.inf).argmax(1)[nearer]
        return gradient, gaps

    def _offer(self, chosen: Tensor, points: Tensor) -> None:
        if rows := chosen.nonzero()[:, 0].tolist():
            self._problem.offer([self._images[row] for row in rows], to_pixels(points[rows]))
            is_settled = self._problem.findings.is_settled
            unsettled = [row for row in self._live.tolist() if not is_settled(self._images[row])]
            self._live = self._live.new_tensor(unsettled)

    def _nearest(self) -> Tensor:
        """For each row, a hair under the distance of its image's example."""
        levels = [self._problem.findings.images[image].levels or math.inf for image in self._images]
        return self._radius.new_tensor(levels).view_as(self._radius) * (1 - _LAST_SHRINK) / self._unit

    def _adapt_radius(self, fooling: Tensor, change: float) -> None:
        nearest, widest = self._nearest(), self._ball.measure(self._ball.centres + 1)
        shrunk = torch.minimum(self._radius, nearest) * (1 - change)
        adapted = torch.where(fooling, shrunk, torch.minimum(self._radius * (1 + change), nearest))
        # Until the real model has confirmed a first example, the radius doubles.
        self._radius.copy_(torch.where(nearest.isinf(), torch.minimum(2 * self._radius, widest), adapted))
        self._radius.clamp_(min=1 / self._unit)


def _ranks_among(stage: Stage, classes: int) -> list[int | None]:
    return [rank for rank in stage.rivals if rank is None or rank < classes - 1]


def _annealed(first: float, last: float, progress: float) -> float:
    return last + (first - last) * (1 + math.cos(math.pi * progress)) / 2
