"""The papers' target networks. Each takes float NCHW in [0, 1] and returns logits."""

from collections.abc import Sequence
from itertools import pairwise, starmap

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, ImageNetInfo
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms import Normalize


def _convolutions(*widths: int, kernel: int = 3) -> list[nn.Module]:
    pairs = pairwise(widths)
    return [layer for inputs, outputs in pairs for layer in (nn.Conv2d(inputs, outputs, kernel), nn.ReLU())]


def _dense(inputs: int, outputs: int, dropout: float = 0) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(dropout)]


def mnist_a() -> nn.Module:
    features = [*_convolutions(1, 64, 64, kernel=5), nn.Dropout(0.25), nn.Flatten()]
    return nn.Sequential(*features, *_dense(64 * 20 * 20, 128, 0.5), nn.Linear(128, 10))


def mnist_b() -> nn.Module:
    strided = [nn.Dropout(0.2), nn.Conv2d(1, 64, 8, 2, 3), nn.ReLU(), nn.Conv2d(64, 128, 6, 2), nn.ReLU()]
    return nn.Sequential(
        *strided, *_convolutions(128, 128, kernel=5), nn.Dropout(0.5), nn.Flatten(), nn.Linear(128, 10)
    )


def mnist_c() -> nn.Module:
    features = [*_convolutions(1, 32, 32), nn.MaxPool2d(2), *_convolutions(32, 64, 64), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*features, *_dense(1024, 200, 0.5), *_dense(200, 200), nn.Linear(200, 10))


def mnist_d() -> nn.Module:
    """The paper's table leaves out model C's pools, so this one is taken to have them too."""
    stages = [(nn.Conv2d(inputs, outputs, 3), nn.MaxPool2d(2), nn.Tanh()) for inputs, outputs in ((1, 128), (128, 64))]
    return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), *_dense(1600, 128), nn.Linear(128, 10))


def gtsrb_cnn() -> nn.Module:
    stages = [
        (*_convolutions(inputs, width, width), nn.MaxPool2d(2)) for inputs, width in ((3, 32), (32, 64), (64, 128))
    ]
    features = [nn.GroupNorm(1, 3), *stages[0], *stages[1], *stages[2], nn.Flatten()]
    return nn.Sequential(*features, *_dense(512, 512, 0.5), nn.Linear(512, 43))


class _CifarBlock(nn.Module):
    """He et al.'s block for CIFAR-10, whose shortcut subsamples and pads with zeros."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.stride, self.added = outputs // inputs, outputs - inputs
        first = [nn.Conv2d(inputs, outputs, 3, self.stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.body = nn.Sequential(*first, nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, features: Tensor) -> Tensor:
        shortcut = functional.pad(features[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, 0, self.added))
        return (self.body(features) + shortcut).relu()


def cifar10_resnet32() -> nn.Module:
    widths = [16] * 6 + [32] * 5 + [64] * 5
    stem = [_normalise(), nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    blocks = starmap(_CifarBlock, pairwise(widths))
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def imagenet_resnet34(synsets: Sequence[str] | None = None) -> nn.Module:
    """With `synsets`, it has those classes only. Any that ImageNet knows start from their pretrained weights.

    Such a network is for small images, and doubles their size, since 60 of each class cannot teach it a new scale.
    Only its last stage and its head are left to train.
    """
    network = timm.create_model("resnet34.tv_in1k", pretrained=True)
    if synsets:
        network.requires_grad_(False).layer4.requires_grad_()
        known = {synset: row for row, synset in enumerate(ImageNetInfo().label_names())}
        pretrained, network.fc = network.fc, nn.Linear(network.num_features, len(synsets))
        with torch.no_grad():
            for row, synset in enumerate(synsets):
                if synset in known:
                    network.fc.weight[row] = pretrained.weight[known[synset]]
        network = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), network)
    return nn.Sequential(_normalise(), network)


def _normalise() -> nn.Module:
    return Normalize(IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
