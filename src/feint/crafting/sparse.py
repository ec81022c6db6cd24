"""Steps for a few pixels or a patch."""

from collections.abc import Callable

import torch
from torch import Tensor

from feint.constraints import Sparse
from feint.crafting.constraints import Ball
from feint.surrogates.tensors import over_peak

_COLOUR_STEP = 0.35
_MEMORY = 0.8
_PRIORITY_MEMORY = 0.85
_LOYALTY = 3.0
_SCATTER = 1.0
_SHARPNESS, _MOST_SWAPPED = 2, 0.6


class SparseStep:
    """After Sparse-PGD (Zhong et al., 2024): every pixel has a colour in waiting, and a priority, which is its gain.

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
        gradient = ball.masked(over_peak(gradient))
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
        waiting = over_peak(self._priority.clamp_min(0))
        return self._ball.masked((self._colours - 0.5).sign() * (self._support + 0.01 * waiting + 1e-5))


class SwapStep:
    """Swaps some of the best point's pixels for others that the gradient favours, and goes back if the loss rose.

    A gradient says little about so large a change, so where losses are exact this beats following it. `losses` gives
    the loss at the points whose gradient was taken last.
    """

    def __init__(self, ball: Ball, steps: int, losses: Callable[[], Tensor]) -> None:
        assert isinstance(ball.constraint, Sparse)
        self._ball, self._constraint, self._steps, self._losses = ball, ball.constraint, steps, losses
        self._best, self._velocity = ball.centres, torch.zeros_like(ball.centres)
        self._best_loss = torch.full_like(ball.centres[:, :1, :1, :1], torch.inf)

    def __call__(self, points: Tensor, gradient: Tensor, number: int) -> Tensor:
        ball, losses, count = self._ball, self._losses().view_as(self._best_loss), self._ball.radius // 1
        better = (losses < self._best_loss) | (ball.measure(self._best) > count) | (number <= 1)
        self._best, self._best_loss = points.where(better, self._best), losses.where(better, self._best_loss)
        gradient = ball.masked(over_peak(gradient))
        self._velocity = _MEMORY * self._velocity + (1 - _MEMORY) * gradient
        colours, change = (self._velocity < 0).to(points.dtype), self._best - ball.centres
        gains = (self._velocity * (self._best - colours)).sum(1, keepdim=True)
        used = (change != 0).any(1, keepdim=True)
        share = _MOST_SWAPPED * (1 - number / self._steps) * torch.rand_like(losses) ** 2
        swapped = torch.maximum((share * count).floor() + 1, count - used.sum((1, 2, 3), keepdim=True))
        added = self._draw(gains**_SHARPNESS, swapped)
        kept = self._draw(used * (1 - added) * (-self._velocity * change).sum(1, keepdim=True).exp(), count - swapped)
        return torch.lerp(ball.centres + kept * change, colours, added)

    def _draw(self, chances: Tensor, count: Tensor) -> Tensor:
        """A weighted sample of pixels, without replacement."""
        drawn: Tensor = self._constraint.support(chances / torch.empty_like(chances).exponential_(), count)
        return drawn * (chances > 0)
