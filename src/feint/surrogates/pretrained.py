"""Pretrained networks for an audit, where they suit the images and are in reach. The result names what was used."""

import torch
from torch import nn

from feint.arena import Arena
from feint.surrogates.backbones import IMAGENET_CLASSES, WeightSource, WeightsUnavailableError
from feint.surrogates.ensemble import Ensemble
from feint.surrogates.networks import build_network

_SMALLEST_SIDE = {1: 48, 3: 24}
"""By channels. Small grey images are rarely photographs."""


def pretrained_for(arena: Arena, kind: str, source: WeightSource | None) -> nn.Module | None:
    channels, *sides = shape = arena.images.shape[1:]
    if source is None or channels not in _SMALLEST_SIDE or min(sides) < _SMALLEST_SIDE[channels]:
        return None
    try:
        network = build_network(kind, shape, arena.classes, source)
    except WeightsUnavailableError:
        arena.disclose(unavailable=[source.name])
        return None
    arena.disclose(pretrained=[source.name], unavailable=[])
    return network


def ready_made(arena: Arena, source: WeightSource | None, device: torch.device) -> nn.Module | None:
    """The ImageNet network as it is, if the model turns out to have the same classes."""
    if arena.classes != IMAGENET_CLASSES or (network := pretrained_for(arena, "imagenet", source)) is None:
        return None
    guesses = Ensemble([network], ["imagenet"], device).logits(arena.images[:32])[0].argmax(1).numpy()
    return network if (guesses == arena.clean.labels[:32]).mean() > 0.25 else None
