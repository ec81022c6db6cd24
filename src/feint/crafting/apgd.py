"""The step of Auto-PGD (Croce and Hein, 2020), which sets its own size for each image."""

from collections.abc import Callable

import torch
from torch import Tensor

from feint.crafting.constraints import Ball

_NEW_SHARE = 0.75
"""Of a step. The rest repeats the last one."""
_FALLING_SHARE = 0.75


def _checkpoints(steps: int) -> list[int]:
    """The paper's schedule: after 22% of the steps, and then at gaps that shrink by 3% down to 6%."""
    share, gap, shares = 0.0, 0.22, []
    while (share := share + gap) < 1:
        shares.append(share)
        gap = max(gap - 0.03, 0.06)
    return sorted({max(1, round(share * steps)) for share in shares})


class ApgdStep:
    """At each checkpoint, an image whose loss has stalled goes back to its best point and halves its step.

    `losses` gives the loss at the points whose gradient was taken last. `size` is a share of the radius.
    """

    def __init__(self, ball: Ball, steps: int, losses: Callable[[], Tensor], size: float = 2) -> None:
        self._ball, self._losses, self._checkpoints = ball, losses, _checkpoints(steps)
        self._size = ball.centres.new_full((len(ball.centres), 1, 1, 1), size)
        self._last_loss = self._best_loss = self._best_at_checkpoint = torch.full_like(self._size, torch.inf)
        self._previous = self._best = self._best_gradient = ball.centres
        self._falls, self._halved = torch.zeros_like(self._size), torch.ones_like(self._size, dtype=torch.bool)
        self._last_checkpoint = 0

    def __call__(self, points: Tensor, gradient: Tensor, number: int) -> Tensor:
        self._record(points, gradient, number)
        if number in self._checkpoints:
            stalled = self._halve_where_stalled(number)
            points, gradient = self._best.where(stalled, points), self._best_gradient.where(stalled, gradient)
        plain = self._ball.project(points + self._size * self._ball.steepest(points, gradient))
        previous, self._previous = self._previous, points
        return torch.lerp(2 * points - previous, plain, _NEW_SHARE) if number else plain

    def _record(self, points: Tensor, gradient: Tensor, number: int) -> None:
        loss = self._losses().view_as(self._size)
        better = loss < self._best_loss
        self._best, self._best_gradient = points.where(better, self._best), gradient.where(better, self._best_gradient)
        self._best_loss = loss.where(better, self._best_loss)
        if number:
            self._falls += loss < self._last_loss
        self._last_loss = loss.clone()

    def _halve_where_stalled(self, number: int) -> Tensor:
        oscillating = self._falls <= _FALLING_SHARE * (number - self._last_checkpoint)
        self._halved = oscillating | (~self._halved & (self._best_loss >= self._best_at_checkpoint))
        self._size = torch.where(self._halved, self._size / 2, self._size)
        self._best_at_checkpoint, self._last_checkpoint = self._best_loss, number
        self._falls.zero_()
        return self._halved
