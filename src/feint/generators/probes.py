"""Queries that teach D1. The generator's own examples mostly fail or mostly work, and are all alike."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.crafting import Ball
from feint.crafting.losses import log_odds
from feint.surrogates.sharing import across_ranks, whole_gradient

_NOISE = 1.2
"""In bounds. It shows D1 weaknesses of the model that the generator has not found."""
_GROWTH, _MOST_GROWTH, _SCATTER = 0.12, 0.5, 0.15
"""The change grows by this much, on a log scale, for each unit of log-odds that it falls short by."""
_LONGEST_STEP, _LONGEST_NEWTON_STEP = 0.8, 0.5
"""In bounds."""
_OVERSHOOT = 1.0
"""In log-odds. The model's boundary mostly lies beyond D1's."""


class Attempts(NamedTuple):
    """The generator's examples for a batch, with their log-odds on D1 and the gradient of its loss."""

    images: Tensor
    goals: Tensor
    examples: Tensor
    odds: Tensor
    gradient: Tensor

    def rows(self, rows: Tensor) -> Attempts:
        return Attempts(*(part[rows] for part in self))


def near_boundary(guide: nn.Module, ball: Ball, attempts: Attempts, *, targeted: bool) -> Tensor:
    """Noisy examples, moved along D1's gradient until it is unsure. The answers show where that gradient is wrong."""
    examples, each = attempts.examples, attempts.odds[:, None, None, None]
    step = _LONGEST_STEP * torch.rand_like(each) * ball.steepest(examples, attempts.gradient)
    growth = (_GROWTH * each).clamp(-_MOST_GROWTH, _MOST_GROWTH).exp()
    change = growth * torch.empty_like(each).uniform_(1 - _SCATTER, 1 + _SCATTER)
    change = change * (ball.project(examples + step) - ball.centres)
    points = (ball.centres + _noise(ball) + change).clamp(0, 1).requires_grad_()
    odds = log_odds(across_ranks(guide, points), attempts.goals, targeted)
    gradient = whole_gradient(torch.autograd.grad(odds.sum(), points)[0])
    step = ball.steepest(points.detach(), gradient)
    fall = -(step * gradient).sum((1, 2, 3)).clamp_max(-1e-6)
    size = ((odds.detach() + _OVERSHOOT) / fall).clamp(-_LONGEST_NEWTON_STEP, _LONGEST_NEWTON_STEP)
    return (points.detach() + size[:, None, None, None] * step).clamp(0, 1)


def _noise(ball: Ball) -> Tensor:
    count, channels, *sides = ball.centres.shape
    coarse = torch.randn((count, channels, *(math.ceil(side / 2) for side in sides)), device=ball.centres.device)
    return ball.masked(_NOISE * ball.radius_per_value * functional.interpolate(coarse, sides, mode="bilinear"))
