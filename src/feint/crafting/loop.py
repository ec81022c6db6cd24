"""The one gradient loop: an objective, a step and a constraint."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from feint.constraints import lengths
from feint.crafting.constraints import Ball
from feint.crafting.losses import Loss, log_odds
from feint.surrogates import Ensemble

Step = Callable[[Tensor, Tensor, int], Tensor]
"""From the points, their gradient and the step's number to the new points."""


@dataclass(frozen=True)
class Objective:
    """The weighted sum of the members' losses, each on its own `view` of the points."""

    ensemble: Ensemble
    goals: Tensor
    targeted: bool
    loss: Loss = log_odds
    view: Callable[[Tensor], Tensor] = lambda points: points

    def gradient(self, points: Tensor) -> Tensor:
        total = torch.zeros_like(points)
        with torch.enable_grad():
            # A member at a time, so that only one graph is in memory.
            for member, weight in self.ensemble.weighted():
                leaf = points.detach().requires_grad_()
                loss = self.loss(member(self.view(leaf)), self.goals, self.targeted)
                total += weight * torch.autograd.grad(loss.sum(), leaf)[0]
        return total


@dataclass
class SteepestStep:
    """Steps of `size` times the ball's radius, along a running mean of the gradient when there is `momentum`."""

    ball: Ball
    size: Callable[[int], float]
    momentum: float = 0
    velocity: Tensor | float = 0

    def __call__(self, points: Tensor, gradient: Tensor, number: int) -> Tensor:
        self.velocity = self.momentum * self.velocity + gradient / lengths(gradient)
        return points + self.size(number) * self.ball.steepest(points, self.velocity)


def descend(
    points: Tensor,
    gradient: Callable[[Tensor], Tensor],
    step: Step,
    project: Callable[[Tensor], Tensor],
    steps: int,
    tick: Callable[[], None] = lambda: None,
    finished: Callable[[], bool] = lambda: False,
) -> Tensor:
    for number in range(steps):
        slope = gradient(points)
        if finished():
            break
        points = project(step(points, slope, number))
        tick()
    return points
