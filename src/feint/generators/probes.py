"""Queries that teach D1. The generator's own examples mostly fail or mostly work, and are all alike."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.crafting import Ball
from feint.crafting.losses import log_odds
from feint.surrogates.sharing import across_ranks

_NOISE = 1.2
"""In bounds. It shows D1 weaknesses of the model that the generator has not found."""
_GROWTH, _MOST_GROWTH = 0.12, 0.5
"""The change grows by this much, on a log scale, for each unit of log-odds that it falls short by."""


@torch.no_grad()
def near_boundary(
    guide: nn.Module, ball: Ball, examples: Tensor, odds: Tensor, goals: Tensor, *, targeted: bool
) -> Tensor:
    """Add noise to each image, and scale its example's change until `guide` is unsure. `odds` are the examples'."""
    noisy, change = ball.centres + _noise(ball), examples - ball.centres
    scales = _growth(odds) * torch.empty_like(change[:, :1, :1, :1]).uniform_(1, 1.3)
    odds = log_odds(across_ranks(guide, (noisy + scales * change).clamp(0, 1)), goals, targeted)
    return (noisy + scales * _growth(odds) * change).clamp(0, 1)


def _growth(odds: Tensor) -> Tensor:
    return (_GROWTH * odds).clamp(-_MOST_GROWTH, _MOST_GROWTH).exp()[:, None, None, None]


def _noise(ball: Ball) -> Tensor:
    count, channels, *sides = ball.centres.shape
    each = ball.radius / ball.measure(ball.centres + 1)
    coarse = torch.randn((count, channels, *(math.ceil(side / 2) for side in sides)), device=ball.centres.device)
    noise = _NOISE * each * functional.interpolate(coarse, sides, mode="bilinear")
    return noise if ball.mask is None else noise * ball.mask
