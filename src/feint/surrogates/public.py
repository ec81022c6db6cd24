"""Which public weights an audit may use. The result names every set that it did."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import nn

from feint.arena import Arena
from feint.errors import InputError
from feint.surrogates.backbones import IMAGENET_CLASSES, WeightSource, WeightsUnavailableError, is_pretrained
from feint.surrogates.ensemble import Ensemble
from feint.surrogates.networks import build_network

FAMILIES = (
    ("resnet18.a1_in1k", "resnet18.tv_in1k"),
    ("convnext_atto.d2_in1k", "convnext_pico.d1_in1k"),
    ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", "deit_tiny_patch16_224.fb_in1k"),
    ("efficientnet_b0.ra_in1k", "efficientnet_lite0.ra_in1k"),
    ("mobilenetv3_small_100.lamb_in1k", "mobilenetv3_large_100.ra_in1k"),
)
"""Unlike architectures. The default list has the first of each that is not withheld."""

_SMALLEST_SIDE = {1: 48, 3: 24}
"""By channels. Small grey images are rarely photographs."""
_SAME_CLASSES = 0.25
"""The agreement that shows a network to have the model's own classes."""


@dataclass(frozen=True)
class Backbone:
    name: str
    """As timm calls it."""
    source: WeightSource
    chosen: bool
    """Whether the user named it."""


def list_backbones(setting: str, exclude: str, offline: bool) -> list[Backbone]:
    """From the settings: lists, with commas, of timm names, folders, `auto` and `none`."""
    withheld = [_timm_name(name) for name in _words(exclude)]

    def allowed(name: str) -> bool:
        """A name without a tag stands for all of that architecture's weights."""
        return not any(other in (name, name.partition(".")[0]) for other in withheld)

    listed: dict[str, Backbone] = {}
    for word in _words(setting):
        if word == "auto":
            defaults = filter(None, (next(filter(allowed, family), None) for family in FAMILIES))
            found = [Backbone(name, WeightSource(f"timm/{name}", offline), chosen=False) for name in defaults]
        else:
            found = [] if word == "none" else [_named(word, offline)]
        listed |= {backbone.source.name: backbone for backbone in found if allowed(backbone.name)}
    return list(listed.values())


def _words(setting: str) -> list[str]:
    return [word.strip() for word in setting.split(",") if word.strip()]


def _timm_name(written: str) -> str:
    import timm

    name = written.removeprefix("timm/").removeprefix("timm:")
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture) or (tag and name not in timm.list_pretrained(f"{architecture}.*")):
        raise InputError(f"{written!r} is not the name of a timm model; see timm.list_pretrained()")
    return name


def _named(written: str, offline: bool) -> Backbone:
    """A folder without timm's config.json is taken to hold ResNet-18."""
    import timm

    if (Path(written) / "model.safetensors").is_file():
        name = "resnet18"
        if (config := Path(written) / "config.json").is_file():
            try:
                name = _timm_name(json.loads(config.read_bytes())["architecture"])
            except ValueError, KeyError, TypeError:
                raise InputError(f"{config} does not name a timm architecture") from None
        return Backbone(name, WeightSource(written, offline), chosen=True)
    name = _timm_name(written)
    if not (repository := timm.get_pretrained_cfg(name).hf_hub_id):
        raise InputError(f"timm has no public weights for {name}")
    return Backbone(repository.removeprefix("timm/"), WeightSource(repository, offline), chosen=True)


@dataclass
class Disclosure:
    """Builds pretrained networks, and tells the result which weights were used and which were out of reach."""

    arena: Arena
    used: list[str] = field(default_factory=list)
    unavailable: list[str] = field(default_factory=list)

    def build(self, kind: str, source: WeightSource) -> nn.Module | None:
        arena = self.arena
        arena.tick(f"loading {source.name}")
        try:
            network = build_network(kind, arena.images.shape[1:], arena.classes, source)
        except WeightsUnavailableError:
            network = None
        if source.name not in (names := self.unavailable if network is None else self.used):
            names.append(source.name)
        arena.disclose(pretrained=self.used, unavailable=self.unavailable)
        return network


def suits_pretraining(shape: tuple[int, ...]) -> bool:
    return shape[0] in _SMALLEST_SIDE and min(shape[1:]) >= _SMALLEST_SIDE[shape[0]]


def shares_classes(arena: Arena, network: nn.Module, device: torch.device) -> bool:
    guesses = Ensemble([network], [""], device).logits(arena.images[:32])[0].argmax(1).numpy()
    return bool((guesses == arena.clean.labels[:32]).mean() > _SAME_CLASSES)


def named_network(arena: Arena, kind: str, source: WeightSource | None) -> nn.Module:
    """A kind that the user chose, so weights that are out of reach are an error."""
    network = build_network(kind, arena.images.shape[1:], arena.classes, source)
    if source and is_pretrained(kind):
        arena.disclose(pretrained=[kind.partition("@")[0] if kind.startswith("timm:") else source.name])
    return network


def pretrained_for(arena: Arena, kind: str, source: WeightSource | None) -> nn.Module | None:
    return Disclosure(arena).build(kind, source) if source and suits_pretraining(arena.images.shape[1:]) else None


def ready_made(arena: Arena, source: WeightSource | None, device: torch.device) -> nn.Module | None:
    """The ImageNet network as it is, if the model turns out to have the same classes."""
    if arena.classes != IMAGENET_CLASSES or (network := pretrained_for(arena, "imagenet", source)) is None:
        return None
    return network if shares_classes(arena, network, device) else None
