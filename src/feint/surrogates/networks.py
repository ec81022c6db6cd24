"""Surrogate networks for any image size, channel count and number of classes."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from feint.errors import InputError
from feint.surrogates.backbones import RESNETS, WeightSource, build_backbone, is_pretrained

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
        layers, (channels, *sides) = _shrunk(shape, _LARGEST_SIDE, halved=self.coarse)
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


@dataclass(frozen=True)
class SmoothNet:
    """Strided convolutions or, with no `width`, dense layers alone. Without kinks, it is like a robust model."""

    width: int = 0

    def build(self, shape: tuple[int, ...], classes: int) -> nn.Module:
        layers, (channels, *sides) = _shrunk(shape, _LARGEST_SIDE if self.width else _LARGEST_SIDE // 2)
        layers.append(Centre())
        for factor, stride in ((1, 2), (2, 1), (2, 2), (4, 2)) if self.width else ():
            # A kernel that is twice the stride leaves no chequers in the gradient.
            kernel, stride = (4, 2) if stride == 2 and min(sides) >= 4 else (3, 1)
            layers += [nn.Conv2d(channels, factor * self.width, kernel, stride, 1), nn.SiLU()]
            channels, sides = factor * self.width, [side // stride for side in sides]
        hidden = [nn.Linear(channels * math.prod(sides), 128), nn.SiLU()]
        return nn.Sequential(*layers, nn.Flatten(), *hidden, nn.Linear(128, classes))


class Centre(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return (images - 0.5) * 4


def _shrunk(shape: tuple[int, ...], largest: int, *, halved: bool = False) -> tuple[list[nn.Module], tuple[int, ...]]:
    """A pooling layer, if one is needed to bring the sides down to `largest`, and the shape that it leaves."""
    channels, *sides = shape
    if (factor := math.ceil(max(sides) / largest) << halved) == 1:
        return [], shape
    pool = nn.AvgPool2d((min(factor, sides[0]), min(factor, sides[1])), ceil_mode=True)
    return [pool], (channels, *(math.ceil(side / factor) for side in sides))


CONVNETS: dict[str, ConvNet | SmoothNet] = {
    "a": ConvNet(16),
    "b": ConvNet(16, kernel=5, depth=1, hidden=(200,)),
    "c": ConvNet(20, hidden=(200, 200)),
    "d": ConvNet(12, depth=3),
    "e": ConvNet(24, hidden=(64,)),
    "small": ConvNet(16),
    "coarse": ConvNet(16, coarse=True),
    "cnn": ConvNet(24, hidden=(200,)),
    "wide": ConvNet(64, hidden=(400,)),
    "smooth": SmoothNet(16),
    "dense": SmoothNet(),
}
"""`a` to `e` are linear augmentation's substitutes, `cnn` is DDSG-GAN's D1, and the others guide searches."""


def build_network(kind: str, shape: tuple[int, ...], classes: int, source: WeightSource | None = None) -> nn.Module:
    """From float NCHW in [0, 1] to logits. Kinds with pretrained weights take them from `source`, if there is one."""
    if kind in CONVNETS:
        network = CONVNETS[kind].build(shape, classes)
    elif kind in RESNETS or is_pretrained(kind):
        network = build_backbone(kind, shape, classes, source)
    else:
        raise InputError(f"there is no network {kind!r}; choose from {', '.join([*CONVNETS, *RESNETS])} or timm:NAME")
    return network.to(memory_format=torch.channels_last)
