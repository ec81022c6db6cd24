"""Muon (Jordan et al., 2024), which reaches a good surrogate in fewer steps than Adam."""

from typing import cast

import torch
from torch import Tensor, nn

from feint.surrogates.adam import Adam
from feint.surrogates.precision import in_mixed_precision

_MOMENTUM = 0.85
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 4


class Muon:
    """Hidden weights move by `rate` times their own norm, along their orthogonalised momentum. The rest use Adam.

    torch's own Muon takes no convolutions, and always works in bfloat16, which is slow on most CPUs.
    """

    def __init__(self, network: nn.Module) -> None:
        # A table of codes would grow without end, by the same share at each step.
        tables = {id(layer.weight) for layer in network.modules() if isinstance(layer, nn.Embedding)}
        self._hidden = [weight for weight in network.parameters() if weight.ndim > 1 and id(weight) not in tables][:-1]
        self._momenta = [torch.zeros_like(weight) for weight in self._hidden]
        taken = set(map(id, self._hidden))
        self._adam = Adam(rest for rest in network.parameters() if id(rest) not in taken)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._adam.step(rate / 4)
        for weight, momentum in zip(self._hidden, self._momenta, strict=True):
            if weight.grad is not None:
                momentum.lerp_(weight.grad, 1 - _MOMENTUM)
                update = in_mixed_precision(_orthogonalised, weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
                update = update.view(weight.shape)
                weight.sub_(update * (rate * weight.norm() / update.norm().clamp_min(1e-12)))


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Newton–Schulz steps that bring every singular value near 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalised(matrix.T).T.contiguous()
    linear, cubic, quintic = _QUINTIC
    matrix = cast(Tensor, matrix / matrix.norm().clamp_min(1e-12))
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix
