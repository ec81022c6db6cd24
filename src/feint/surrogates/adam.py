"""Adam. The first use of any of torch's own optimisers imports its compiler, which takes seconds."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, weights: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.999)) -> None:
        self._betas = betas
        self._states = [
            (weight, torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(())) for weight in weights
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        if not (states := [state for state in self._states if state[0].grad is not None]):
            return
        weights, means, squares, steps = map(list, zip(*states, strict=True))
        adam(
            weights,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            steps,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
            fused=True,
        )
