"""The generators and the realism discriminator, for any image size."""

import math
from typing import Literal, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

Design = Literal["encoder-decoder", "advgan", "dense"]

_DEEPER_FROM_SIDE = 64
_LAYOUT_SIDE = 8
NOISE = 64
USUAL_WIDTH = 24


def _normalised_relu(channels: int) -> tuple[nn.Module, nn.Module]:
    return nn.BatchNorm2d(channels), nn.ReLU(inplace=True)


def average_statistics(network: nn.Module, batches: int) -> None:
    """Make the next statistics a plain mean of so many `batches`. Running ones would lag behind a short training."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1 / batches


def _convolution(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation, bias=False)
    return nn.Sequential(convolution, *_normalised_relu(outputs))


def _like(features: Tensor, model: Tensor) -> Tensor:
    """Doubling overshoots by one where halving rounded up."""
    return features[:, :, : model.shape[2], : model.shape[3]]


class _ClassCode(nn.Module):
    """Scales each channel and adds a coarse map, both by class. An untargeted generator has one class."""

    def __init__(self, classes: int, channels: int) -> None:
        super().__init__()
        self.gains = nn.Embedding(classes, channels)
        self.maps = nn.Embedding(classes, 8 * _LAYOUT_SIDE**2)
        self.spread = nn.Conv2d(8, channels, 1)
        nn.init.normal_(self.gains.weight, 1, 0.3)

    def forward(self, features: Tensor, classes: Tensor) -> Tensor:
        maps = self.maps(classes).view(-1, 8, _LAYOUT_SIDE, _LAYOUT_SIDE)
        placed = self.spread(functional.interpolate(maps, features.shape[2:]))
        return cast(Tensor, features * self.gains(classes)[:, :, None, None] + placed)


class _SqueezeExcitation(nn.Module):
    """Scales and shifts each channel by a summary of the whole image: the best change depends on what it shows."""

    def __init__(self, channels: int, side: int = 4, units: int = 128) -> None:
        super().__init__()
        summary = nn.AdaptiveAvgPool2d(side), nn.Conv2d(channels, units, side, bias=False), *_normalised_relu(units)
        self.factors = nn.Sequential(*summary, nn.Conv2d(units, 2 * channels, 1))

    def forward(self, features: Tensor) -> Tensor:
        gains, shifts = self.factors(features).chunk(2, 1)
        return cast(Tensor, features * (1 + gains) + shifts)


class EncoderDecoder(nn.Module):
    """DDSG-GAN's generator: five convolutions down and three up, and one more of each from 64 px."""

    def __init__(self, shape: tuple[int, ...], conditions: int, width: int, *, excitation: bool) -> None:
        super().__init__()
        channels, deeper = shape[0], max(shape[1:]) >= _DEEPER_FROM_SIDE
        self.fine = nn.Sequential(_convolution(channels, width, 2), _convolution(width, width))
        self.down = nn.Sequential(_convolution(width, 2 * width, 2), *[_convolution(2 * width, 2 * width, 2)] * deeper)
        self.code = _ClassCode(conditions, 2 * width)
        self.wide = nn.Sequential(_convolution(2 * width, 2 * width, dilation=2), _convolution(2 * width, 2 * width))
        if excitation:
            self.wide.insert(1, _SqueezeExcitation(2 * width))
        extra = [_convolution(2 * width, 8 * width), nn.PixelShuffle(2)] * deeper
        self.up = nn.Sequential(*extra, _convolution(2 * width, 4 * width), nn.PixelShuffle(2))
        self.out = nn.Sequential(
            _convolution(width, width), nn.Conv2d(width, 4 * channels, 3, 1, 1), nn.PixelShuffle(2)
        )

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        fine = self.fine(images - 0.5)
        coarse = self.code(self.down(fine), classes)
        return _like(self.out(fine + _like(self.up(coarse + self.wide(coarse)), fine)), images)


class AdvGanGenerator(nn.Module):
    """Convolutions of 8, 16 and 32 channels, four residual blocks, and up-convolutions of 16 and 8."""

    def __init__(self, shape: tuple[int, ...], conditions: int) -> None:
        super().__init__()
        self.down = nn.Sequential(_convolution(shape[0], 8), _convolution(8, 16, 2), _convolution(16, 32, 2))
        self.code = _ClassCode(conditions, 32)
        self.blocks = nn.ModuleList(nn.Sequential(_convolution(32, 32), _convolution(32, 32)) for _ in range(4))
        up = [(nn.ConvTranspose2d(2 * w, w, 4, 2, 1), *_normalised_relu(w)) for w in (16, 8)]
        self.up = nn.Sequential(*up[0], *up[1], nn.Conv2d(8, shape[0], 3, 1, 1))

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        features = self.code(self.down(images - 0.5), classes)
        for block in self.blocks:
            features = features + block(features)
        return _like(self.up(features), images)


class DenseGenerator(nn.Module):
    """The fully connected generator that the DDSG-GAN paper compares its own with."""

    def __init__(self, shape: tuple[int, ...], conditions: int, units: int = 256) -> None:
        super().__init__()
        self.into, self.code = nn.Linear(math.prod(shape), units), nn.Embedding(conditions, units)
        self.out = nn.Sequential(nn.ReLU(), nn.Linear(units, units), nn.ReLU(), nn.Linear(units, math.prod(shape)))

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        return cast(Tensor, self.out(self.into(images.flatten(1) - 0.5) + self.code(classes)).view(images.shape))


def build_generator(
    design: Design, shape: tuple[int, ...], conditions: int, width: int = USUAL_WIDTH, *, excitation: bool = True
) -> nn.Module:
    """From images and a class for each to an unbounded change. `width` and `excitation` are the encoder-decoder's."""
    if design == "encoder-decoder":
        generator: nn.Module = EncoderDecoder(shape, conditions, width, excitation=excitation)
    else:
        generator = {"advgan": AdvGanGenerator, "dense": DenseGenerator}[design](shape, conditions)
    return generator.to(memory_format=torch.channels_last)


def build_critic(channels: int) -> nn.Module:
    """Four convolutions from an image to the log-odds that it is an original."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((channels, 8), (8, 16), (16, 32)):
        layers += [nn.Conv2d(inputs, outputs, 4, 2, 2), nn.LeakyReLU(0.2)]
    return nn.Sequential(*layers, nn.Conv2d(32, 1, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(0))


class ImageMaker(nn.Module):
    """DaST's generator: from noise and an intended class to an image."""

    def __init__(self, shape: tuple[int, ...], classes: int, width: int = 32) -> None:
        super().__init__()
        self.size = shape[1:]
        self.start = nn.Sequential(
            nn.Linear(NOISE, width * _LAYOUT_SIDE**2), nn.Unflatten(1, (width, _LAYOUT_SIDE, -1))
        )
        self.code = _ClassCode(classes, width)
        self.coarse = nn.Sequential(_convolution(width, width), nn.Upsample(scale_factor=2), _convolution(width, 16))
        self.fine = nn.Sequential(nn.Conv2d(16, shape[0], 3, 1, 1), nn.BatchNorm2d(shape[0], affine=False))

    def forward(self, noise: Tensor, classes: Tensor) -> Tensor:
        features = self.coarse(self.code(self.start(noise), classes))
        return torch.sigmoid(2 * self.fine(functional.interpolate(features, self.size, mode="bilinear")))
