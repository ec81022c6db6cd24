"""The step for a few pixels or a patch, after Sparse-PGD (Zhong et al., 2024)."""

import torch
from torch import Tensor

from feint.constraints import Sparse
from feint.crafting.constraints import Ball

_COLOUR_STEP = 0.35
_MEMORY = 0.8
_PRIORITY_MEMORY = 0.85
_LOYALTY = 3.0
_SCATTER = 1.0


class SparseStep:
    """Every pixel has a colour in waiting, and a priority: what the gradient says that this colour would gain.

    The pixels in use are favoured more at each step, so that the choice wanders at first and then settles. `noise` is
    standard normal, and makes one descent choose other pixels than another.
    """

    def __init__(self, ball: Ball, steps: int, noise: Tensor) -> None:
        assert isinstance(ball.constraint, Sparse)
        self._ball, self._constraint, self._steps = ball, ball.constraint, steps
        self._colours, self._velocity = ball.centres, torch.zeros_like(ball.centres)
        self._priority = self._support = torch.zeros_like(noise[:, :1])
        coarse = noise[:, :1, :: max(1, noise.shape[2] // 8), :: max(1, noise.shape[3] // 8)]
        self._bias = (_SCATTER * torch.nn.functional.interpolate(coarse, noise.shape[2:], mode="bilinear")).exp()

    def __call__(self, points: Tensor, gradient: Tensor, number: int) -> Tensor:
        ball, progress = self._ball, number / self._steps
        gradient = ball.masked(gradient) / gradient.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
        self._velocity = _MEMORY * self._velocity + gradient
        size = 1 if not number else _COLOUR_STEP * (1 - 0.7 * progress)
        self._colours = (self._colours - size * self._velocity.sign()).clamp(0, 1)
        gains = (gradient * (ball.centres - self._colours)).sum(1, keepdim=True)
        self._priority = _PRIORITY_MEMORY * self._priority + gains
        loyalty = 1 + _LOYALTY * progress**2 * self._support
        self._support = self._constraint.support(self._priority.clamp_min(0) * self._bias * loyalty, ball.radius // 1)
        return torch.lerp(ball.centres, self._colours, self._support)

    def directions(self) -> Tensor:
        """Towards the nearest pure colours: strongly in the pixels in use, and faintly in those next in line."""
        waiting = self._priority.clamp_min(0) / self._priority.amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
        return self._ball.masked((self._colours - 0.5).sign() * (self._support + 0.01 * waiting + 1e-5))
