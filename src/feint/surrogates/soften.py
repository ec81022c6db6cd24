"""Copies of networks that answer the same, but whose gradients transfer better."""

import copy
from typing import Any, cast

import torch
from torch import Tensor, nn


class _ReluWithSoftGradient(torch.autograd.Function):
    """Another network's units switch at other places, so a unit that is nearly on should count in part."""

    @staticmethod
    def forward(context: Any, features: Tensor, sharpness: float) -> Tensor:
        context.save_for_backward(features)
        context.sharpness = sharpness
        return features.relu()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return (context.saved_tensors[0] * context.sharpness).sigmoid_().mul_(gradient), None


class _SoftRelu(nn.Module):
    def __init__(self, sharpness: float) -> None:
        super().__init__()
        self.sharpness = sharpness

    def forward(self, features: Tensor) -> Tensor:
        return cast(Tensor, _ReluWithSoftGradient.apply(features, self.sharpness))


def frozen(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).requires_grad_(False)


def softened(network: nn.Module, sharpness: float = 3) -> nn.Module:
    """A frozen copy with the gradient of softplus in each ReLU module (after Wang et al., 2023, BPA)."""
    twin = frozen(network)
    for parent in list(twin.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.ReLU):
                setattr(parent, name, _SoftRelu(sharpness))
    return twin


@torch.no_grad()
def update_average(twin: nn.Module, network: nn.Module, share: float) -> None:
    """Move a copy part of the way to the network. A running mean of the weights is steadier than the latest ones."""
    for mean, latest in zip(twin.state_dict().values(), network.state_dict().values(), strict=True):
        if mean.is_floating_point():
            mean.lerp_(latest, share)
