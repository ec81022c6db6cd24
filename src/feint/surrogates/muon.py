"""Muon (Jordan et al., 2024), which reaches a good surrogate in fewer steps than Adam."""

from collections import defaultdict
from typing import cast

import torch
from torch import Tensor, nn

from feint.surrogates.adam import Adam
from feint.surrogates.precision import in_mixed_precision

_MOMENTUM = 0.85
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 4
_FEW_ROWS, _MANY_ROWS = 128, 512


class Muon:
    """Hidden weights move by `rate` times their own norm, along their orthogonalised momentum. The rest use Adam.

    torch's own Muon takes no convolutions, and always works in bfloat16, which is slow on most CPUs.
    """

    def __init__(self, network: nn.Module) -> None:
        # A table of codes would grow without end, by the same share at each step.
        tables = {id(layer.weight) for layer in network.modules() if isinstance(layer, nn.Embedding)}
        hidden = [weight for weight in network.parameters() if weight.ndim > 1 and id(weight) not in tables][:-1]
        alike: dict[object, list[Tensor]] = defaultdict(list)
        for weight in hidden:
            # A CPU pays for padding, and a GPU for each call.
            rows, columns = _wide_shape(weight)
            alike[(rows, columns) if weight.is_cpu else (max(rows, _FEW_ROWS) - 1).bit_length()].append(weight)
        self._stacks = list(map(_Stack, alike.values()))
        taken = set(map(id, hidden))
        self._adam = Adam(rest for rest in network.parameters() if id(rest) not in taken)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self._adam.step(rate / 4)
        for stack in self._stacks:
            stack.step(rate)


class _Stack:
    """Weights that are updated together, as wide matrices padded with zeros, which orthogonalising leaves at zero."""

    def __init__(self, weights: list[Tensor]) -> None:
        self._weights = weights
        self._matrices = weights[0].new_zeros((len(weights), *map(max, zip(*map(_wide_shape, weights), strict=True))))
        self._momenta = torch.zeros_like(self._matrices)
        self._views = list(map(_shaped_like, self._matrices, weights, strict=True))

    def step(self, rate: float) -> None:
        pairs = list(zip(self._weights, self._views, strict=True))
        if not (moving := [(weight, view) for weight, view in pairs if weight.grad is not None]):
            return
        for weight, view in moving:
            view.copy_(cast(Tensor, weight.grad))
        self._momenta.lerp_(self._matrices, 1 - _MOMENTUM)
        updates = in_mixed_precision(_orthogonalised, self._matrices.lerp_(self._momenta, _MOMENTUM))
        lengths = torch.stack(torch._foreach_norm(self._weights))[:, None, None]
        torch.mul(updates, lengths / _norms(updates), out=self._matrices)
        for weight, view in moving:
            weight.sub_(view, alpha=rate)


def _wide_shape(weight: Tensor) -> tuple[int, int]:
    sides = len(weight), weight[0].numel()
    return min(sides), max(sides)


def _shaped_like(matrix: Tensor, weight: Tensor) -> Tensor:
    """The order of the columns does not matter, so it is the weight's own in memory: channels last."""
    rows, columns = len(weight), weight[0].numel()
    block = (matrix if rows <= columns else matrix.T)[:rows, :columns]
    return block.view(weight.movedim(1, -1).shape).movedim(-1, 1)


def _norms(matrices: Tensor) -> Tensor:
    return cast(Tensor, torch.linalg.matrix_norm(matrices, keepdim=True).clamp_min(1e-12))


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Newton–Schulz steps that bring every singular value near 1. `matrices` is used up."""
    linear, cubic, quintic = _QUINTIC
    shape = matrices.shape
    # The cost grows with the rows, and would dwarf the network's own. Blocks of them serve nearly as well.
    if matrices.is_cpu and shape[1] >= _MANY_ROWS and shape[1] % _FEW_ROWS == 0:
        matrices = matrices.view(-1, _FEW_ROWS, shape[2])
    matrices /= _norms(matrices)
    for _ in range(_ITERATIONS):
        grams = matrices @ matrices.mT
        factors = torch.baddbmm(grams, grams, grams, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factors, matrices, beta=linear)
    return matrices.view(shape)
