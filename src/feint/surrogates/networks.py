"""Surrogate networks for any image size, channel count and number of classes."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from feint.errors import InputError
from feint.surrogates.backbones import RESNETS, WeightSource, build_backbone

_LARGEST_SIDE = 64


@dataclass(frozen=True)
class ConvNet:
    """Stages of `depth` convolutions and a pool, each twice as wide as the last, then `hidden` dense layers."""

    width: int
    kernel: int = 3
    depth: int = 2
    hidden: tuple[int, ...] = (128,)
    coarse: bool = False
    """Sees the image at half its size, which makes padding affordable."""

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        channels, *sides = shape
        layers: list[nn.Module] = []
        if (factor := math.ceil(max(sides) / _LARGEST_SIDE) << self.coarse) > 1:
            layers.append(nn.AvgPool2d((min(factor, sides[0]), min(factor, sides[1])), ceil_mode=True))
            sides = [math.ceil(side / factor) for side in sides]
        if channels > 1:
            layers.append(Standardise())
        for stage in range(2 if max(sides) <= _LARGEST_SIDE // 2 else 3):
            for _ in range(self.depth):
                # Unpadded convolutions are cheaper, as long as they leave something to pool.
                padding = 0 if min(sides) >= self.kernel + 5 and not self.coarse else self.kernel // 2
                layers += [nn.Conv2d(channels, self.width << stage, self.kernel, padding=padding), nn.ReLU()]
                channels, sides = self.width << stage, [side + 2 * padding + 1 - self.kernel for side in sides]
            layers.append(nn.MaxPool2d(2, ceil_mode=True))
            sides = [math.ceil(side / 2) for side in sides]
        features = channels * math.prod(sides)
        layers.append(nn.Flatten())
        for units in self.hidden:
            layers += [nn.Linear(features, units), nn.ReLU()]
            features = units
        network = nn.Sequential(*layers, nn.Linear(features, classes))
        for layer in network:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, a=1)
                nn.init.zeros_(cast(Tensor, layer.bias))
        return network


class Standardise(nn.Module):
    """Removes each image's brightness and contrast, which a few hundred photographs cannot teach."""

    def forward(self, images: Tensor) -> Tensor:
        centred = images - images.mean((1, 2, 3), keepdim=True)
        return centred * (centred.square().mean((1, 2, 3), keepdim=True) + 1e-3).rsqrt()


CONVNETS = {
    "a": ConvNet(16),
    "b": ConvNet(16, kernel=5, depth=1, hidden=(200,)),
    "c": ConvNet(20, hidden=(200, 200)),
    "d": ConvNet(12, depth=3),
    "e": ConvNet(24, hidden=(64,)),
    "small": ConvNet(16),
    "coarse": ConvNet(16, coarse=True),
    "cnn": ConvNet(24, hidden=(200,)),
}
"""`a` to `e` are linear augmentation's substitutes, `small` and `coarse` guide searches, and `cnn` is DDSG-GAN's D1."""


def build_network(kind: str, shape: tuple[int, ...], classes: int, source: WeightSource | None = None) -> nn.Module:
    """From float NCHW in [0, 1] to logits. Kinds with pretrained weights take them from `source`, if there is one."""
    if kind in CONVNETS:
        network = CONVNETS[kind].build(shape, classes)
    elif kind in RESNETS or kind.startswith("timm:"):
        network = build_backbone(kind, shape, classes, source)
    else:
        raise InputError(f"there is no network {kind!r}; choose from {', '.join([*CONVNETS, *RESNETS])} or timm:NAME")
    return network.to(memory_format=torch.channels_last)


def multiplications(network: nn.Module, shape: tuple[int, ...], device: torch.device, *others: Tensor) -> float:
    """What one image costs the network. Plans use this in place of the clock."""
    counted = []

    def count(layer: nn.Module, _: object, output: Tensor) -> None:
        counted.append(output.numel() * cast(Tensor, layer.weight)[0].numel())

    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(count) for layer in layers]
    with torch.no_grad():
        network(torch.zeros((1, *shape), device=device), *others)
    for hook in hooks:
        hook.remove()
    # An exported graph has no layers to count, and is taken to cost as much as ResNet-18.
    return float(sum(counted) or 12_000 * math.prod(shape))
