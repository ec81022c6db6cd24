"""Gradient steps on D1 that finish what the generator began. They need no query."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from feint.crafting import Ball, Objective, descend
from feint.crafting.loop import SteepestStep
from feint.crafting.losses import log_odds
from feint.surrogates import Ensemble
from feint.surrogates.precision import MixedPrecision

View = Callable[[Tensor], Tensor]

_FIRST_STEP, _LAST_STEP, _MOMENTUM = 0.5, 0.1, 0.8
_NOISE = 0.4
"""In bounds."""
_CLEARLY_FOOLED = 1
"""In log-odds."""
_RESTARTS = 4


@dataclass(frozen=True)
class Refiner:
    d1: Ensemble
    targeted: bool
    steps: int
    tick: Callable[[], None]

    def on_rough_copy(self, ball: Ball, examples: Tensor, goals: Tensor, view: View, *, only_weak: bool) -> Tensor:
        rows = _weak(self._odds(examples, goals)) if only_weak else torch.arange(len(goals), device=goals.device)
        if len(rows):
            examples[rows] = self._descend(ball.rows(rows), examples[rows], goals[rows], view, targeted=self.targeted)
        return examples

    def on_replica(self, ball: Ball, examples: Tensor, goals: Tensor) -> Tensor:
        """An example that stays weak is often stuck where the generator put it, so it starts again elsewhere."""
        examples = self._descend(ball, examples, goals, partial(_noisy, ball), targeted=self.targeted)
        odds = self._odds(examples, goals)
        for number in range(_RESTARTS):
            if not len(weak := _weak(odds)):
                break
            others = self._restarted(ball.rows(weak), goals[weak], number)
            better = (new_odds := self._odds(others, goals[weak])) < odds[weak]
            examples[weak[better]], odds[weak[better]] = others[better], new_odds[better]
        return examples

    def _restarted(self, ball: Ball, goals: Tensor, number: int) -> Tensor:
        """From a random point or, with no target, from the image towards each of its likeliest wrong classes."""
        if self.targeted:
            start = ball.sample(torch.randn_like(ball.centres))
        else:
            start, logits = ball.centres, self.d1.members[0](ball.centres)
            rivals = logits.scatter(1, goals[:, None], -torch.inf).argsort(1, descending=True)[:, :-1]
            goals = rivals[:, number % rivals.shape[1]]
        return self._descend(ball, start, goals, partial(_noisy, ball), targeted=True)

    def _odds(self, examples: Tensor, goals: Tensor) -> Tensor:
        return log_odds(self.d1.members[0](examples), goals, self.targeted)

    def _descend(self, ball: Ball, start: Tensor, goals: Tensor, view: View, *, targeted: bool) -> Tensor:
        d1 = replace(self.d1, members=list(map(MixedPrecision, self.d1.members)))
        step = SteepestStep(ball, np.linspace(_FIRST_STEP, _LAST_STEP, self.steps).item, _MOMENTUM)
        gradient = Objective(d1, goals, targeted, view=view).gradient
        return descend(start, gradient, step, ball.project, self.steps, self.tick)


def _weak(odds: Tensor) -> Tensor:
    return (odds > -_CLEARLY_FOOLED).nonzero()[:, 0]


def _noisy(ball: Ball, points: Tensor) -> Tensor:
    """Gradients at nearby points leave out the flaws that are the surrogate's alone."""
    return points + _NOISE * ball.radius_per_value * torch.randn_like(points)
