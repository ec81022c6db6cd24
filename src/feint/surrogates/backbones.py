"""Surrogates built from timm's networks, and their public weights."""

from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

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
_USUAL_SIDE = 224
_SMALLEST_NATIVE_SIDE, _LARGEST_NATIVE_SIDE = 64, 384
_FULL_RESOLUTION_SIDE = 40


def is_pretrained(kind: str) -> bool:
    return kind in ("backbone", "imagenet") or kind.startswith(("timm:", "public:"))


class WeightsUnavailableError(InputError):
    """The hub is out of reach, and its cache lacks the weights."""


@dataclass(frozen=True)
class WeightSource:
    """Where weights come from: a repository on the Hugging Face hub, or a folder."""

    name: str = IMAGENET_WEIGHTS
    offline: bool = False

    @classmethod
    def named(cls, name: str, offline: bool) -> WeightSource | None:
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
    """`timm:NAME` sees images at no more than its usual size, and `public:NAME` at their own, as a tuned copy does.

    `timm:NAME@SIDE` sees them with that longer side.
    """
    family, _, name = kind.partition(":")
    name, _, side = name.partition("@")
    if side and not (side.isdecimal() and 0 < int(side) <= _LARGEST_NATIVE_SIDE):
        raise InputError(f"in {kind}, what follows @ is a side of 1 to {_LARGEST_NATIVE_SIDE} pixels")
    native = family == "public" and max(shape[1:]) <= _LARGEST_NATIVE_SIDE
    scale = max(1, _SMALLEST_NATIVE_SIDE / min(shape[1:])) if native else min(1, _USUAL_SIDE / max(shape[1:]))
    scale = int(side) / max(shape[1:]) if side else scale
    size = tuple(max(1, round(length * scale)) for length in shape[1:])
    if kind in RESNETS:
        return nn.Sequential(_Prepare(size), _resnet(kind, max(size), classes, source))
    if family == "timm" and source:
        source = WeightSource(f"timm/{name}", source.offline)
    return _from_timm(name, size, classes, source, resizable=family == "public")


def _resnet(kind: str, side: int, classes: int, source: WeightSource | None) -> nn.Module:
    """The stages of timm's ResNet under their own names. Small images keep their resolution through the stem."""
    from timm.models.resnet import BasicBlock, ResNet

    blocks = RESNETS[kind]
    widths = tuple(64 << stage for stage in range(len(blocks)))
    whole = ResNet(BasicBlock, blocks, classes, channels=widths, zero_init_last=False)
    if side <= _FULL_RESOLUTION_SIDE:
        whole.conv1.stride = (1, 1)
    layers = OrderedDict(whole.named_children())
    if kind != "imagenet":
        head = layers.pop("fc")
        nn.init.normal_(head.weight, std=0.005)
        layers["head"] = nn.Sequential(nn.BatchNorm1d(widths[-1]), head)
    network = nn.Sequential(layers)
    if source and is_pretrained(kind):
        missing = network.load_state_dict(source.load(), strict=False).missing_keys
        if any(not key.startswith("head.") for key in missing):
            raise InputError(f"{source.name} does not hold a ResNet-18 in timm's form")
    return network


def _from_timm(
    name: str, size: tuple[int, ...], classes: int, source: WeightSource | None, *, resizable: bool
) -> nn.Module:
    import timm

    if not timm.is_model(name):
        raise InputError(f"timm has no model {name!r}")
    config, sized = timm.get_pretrained_cfg(name), {}
    if config and config.fixed_input_size:
        size = size if resizable else config.input_size[1:]
        sized = {"img_size": size} if resizable else {}
    weights = None if source is None else {"state_dict": source.load()}
    try:
        network = timm.create_model(name, bool(weights), pretrained_cfg_overlay=weights, num_classes=classes, **sized)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise InputError(f"timm cannot build {name} for these images: {str(error)[:200]}") from error
    return nn.Sequential(_Prepare(size, network.pretrained_cfg["mean"], network.pretrained_cfg["std"]), network)
