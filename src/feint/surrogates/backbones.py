"""Residual surrogates, and their ImageNet weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint import ranks
from feint.errors import InputError

IMAGENET_WEIGHTS = "timm/resnet18.a1_in1k"
IMAGENET_CLASSES = 1000
RESNETS = {"backbone": (1, 1, 1), "resnet18": (2, 2, 2, 2), "imagenet": (2, 2, 2, 2)}
"""The blocks in each stage. `resnet18` starts from nothing; `imagenet` keeps even the pretrained classes.

`backbone` is the first block of ResNet-18's first three stages. Early features are the ones that transfer, and
it costs half as much as the three whole stages.
"""
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LARGEST_SIDE = 224
_FULL_RESOLUTION_SIDE = 40


def is_pretrained(kind: str) -> bool:
    return kind in ("backbone", "imagenet") or kind.startswith("timm:")


class WeightsUnavailableError(InputError):
    """The hub is out of reach, and its cache lacks the weights."""


@dataclass(frozen=True)
class WeightSource:
    """Where ResNet-18's weights come from: a repository on the Hugging Face hub, or a folder."""

    name: str = IMAGENET_WEIGHTS
    offline: bool = False

    @classmethod
    def named(cls, name: str, offline: bool) -> "WeightSource | None":
        return None if name == "none" else cls(name, offline)

    def load(self) -> dict[str, Tensor]:
        path = Path(self.name) / "model.safetensors"
        return ranks.agreed(lambda: safetensors.torch.load_file(path if path.exists() else self._fetch()))

    def _fetch(self) -> str:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.name, "model.safetensors")
            if isinstance(cached, str):
                return cached
            return hf_hub_download(self.name, "model.safetensors", local_files_only=self.offline)
        except Exception as error:  # the hub's client raises its own errors, its HTTP library's and the system's
            raise WeightsUnavailableError(f"the weights {self.name} are out of reach: {error}") from error


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU()
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, features: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(features)))))
        return cast(Tensor, self.relu(residual + self.downsample(features)))


class _ResNet(nn.Module):
    """Named as timm's ResNet-18 is. Small images keep their resolution through the first convolution."""

    def __init__(self, blocks: tuple[int, ...], side: int, classes: int, *, fresh_head: bool) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 1 if side <= _FULL_RESOLUTION_SIDE else 2, 3, bias=False)
        self.bn1, self.relu, self.pool = nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        width = 64
        for stage, count in enumerate(blocks):
            layer = [_Block(width if place == 0 else 64 << stage, 64 << stage) for place in range(count)]
            self.add_module(f"layer{stage + 1}", nn.Sequential(*layer))
            width = 64 << stage
        self.average = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        if fresh_head:
            head = nn.Linear(width, classes)
            nn.init.normal_(head.weight, std=0.005)
            self.head = nn.Sequential(nn.BatchNorm1d(width), head)
        else:
            self.fc = nn.Linear(width, classes)

    def forward(self, features: Tensor) -> Tensor:
        for layer in self.children():
            features = layer(features)
        return features


class _Prepare(nn.Module):
    """Three normalised channels, at a size that the network takes."""

    mean: Tensor
    std: Tensor

    def __init__(self, size: tuple[int, ...], mean: tuple[float, ...] = _MEAN, std: tuple[float, ...] = _STD) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("mean", torch.tensor(mean)[:, None, None])
        self.register_buffer("std", torch.tensor(std)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] != self.size:
            images = functional.interpolate(images, self.size, mode="bilinear")
        return ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)


def build_backbone(kind: str, shape: tuple[int, ...], classes: int, source: WeightSource | None) -> nn.Module:
    shrink = min(1, _LARGEST_SIDE / max(shape[1:]))
    size = tuple(max(1, round(side * shrink)) for side in shape[1:])
    if kind not in RESNETS:
        return _from_timm(kind.removeprefix("timm:"), size, classes, source)
    network = _ResNet(RESNETS[kind], max(size), classes, fresh_head=kind != "imagenet")
    if source and is_pretrained(kind):
        missing = network.load_state_dict(source.load(), strict=False).missing_keys
        if any(not key.startswith("head.") for key in missing):
            raise InputError(f"{source.name} does not hold a ResNet-18 in timm's form")
    return nn.Sequential(_Prepare(size), network)


def _from_timm(name: str, size: tuple[int, ...], classes: int, source: WeightSource | None) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}")
    weights = None if source is None else {"state_dict": WeightSource(f"timm/{name}", source.offline).load()}
    network = timm.create_model(name, pretrained=bool(weights), pretrained_cfg_overlay=weights, num_classes=classes)
    config = network.pretrained_cfg
    size = config["input_size"][1:] if config.get("fixed_input_size") else size
    return nn.Sequential(_Prepare(size, config["mean"], config["std"]), network)
