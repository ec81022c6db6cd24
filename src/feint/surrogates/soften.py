"""Copies of networks that answer the same, but whose gradients transfer better."""

import copy
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

_RESIDUAL_DEPTH = 4
"""A network with more residual blocks than this has their branches' gradients damped."""


class _WithSoftGradient(torch.autograd.Function):
    """Another network's units switch at other places, so a unit that is nearly on should count in part."""

    @staticmethod
    def forward(context: Any, features: Tensor, activation: Callable[[Tensor], Tensor], sharpness: float) -> Tensor:
        context.save_for_backward(features)
        context.sharpness = sharpness
        return activation(features)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return (context.saved_tensors[0] * context.sharpness).sigmoid_().mul_(gradient), None, None


class _SoftActivation(nn.Module):
    def __init__(self, activation: Callable[[Tensor], Tensor], sharpness: float) -> None:
        super().__init__()
        self.activation, self.sharpness = activation, sharpness

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, _WithSoftGradient.apply(features, self.activation, self.sharpness))


class _DampedBranch(nn.Module):
    """Gradients that skip a block are less particular to the network (Wu et al., 2020, SGM)."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, features: Tensor) -> Tensor:
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient * self.share)
        return features


def frozen(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).requires_grad_(False)


def softened(network: nn.Module, sharpness: float = 3) -> nn.Module:
    """A frozen copy with the gradient of softplus in each activation module (after Wang et al., 2023, BPA)."""
    twin = frozen(network)
    for parent in list(twin.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.ReLU):
                setattr(parent, name, _SoftActivation(torch.relu, sharpness))
            elif isinstance(child, nn.SiLU | nn.Hardswish):
                activation = functional.silu if isinstance(child, nn.SiLU) else functional.hardswish
                setattr(parent, name, _SoftActivation(activation, 1))
    # timm ends each residual branch with stochastic depth, which does nothing in evaluation.
    names = ("drop_path", "drop_path1", "drop_path2")
    blocks = [(block, own) for block in twin.modules() if (own := [name for name in names if hasattr(block, name)])]
    for block, branches in blocks if len(blocks) > _RESIDUAL_DEPTH else ():
        # A block's branches share its damping, or a transformer would lose what its attention passes on.
        share = math.sqrt(_RESIDUAL_DEPTH / len(blocks)) ** (1 / len(branches))
        for name in branches:
            setattr(block, name, _DampedBranch(share))
    return twin


@torch.no_grad()
def update_average(twin: nn.Module, network: nn.Module, share: float) -> None:
    """Move a copy part of the way to the network. A running mean of the weights is steadier than the latest ones."""
    means, latest = (
        [values for values in each.state_dict().values() if values.is_floating_point()] for each in (twin, network)
    )
    torch._foreach_lerp_(means, latest, share)
