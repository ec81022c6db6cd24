"""Choosing and preparing the surrogate discriminator."""

import torch
from torch import nn

from feint.arena import Arena
from feint.generators.schedule import REPLICA_ANSWERS, training_batch
from feint.surrogates import ReplayBuffer
from feint.surrogates.backbones import WeightSource
from feint.surrogates.heads import HEAD_IMAGES, fit_head
from feint.surrogates.precision import in_mixed_precision
from feint.surrogates.public import named_network, pretrained_for, ready_made
from feint.surrogates.training import MatchLogits

_PLENTY_FOR_A_CNN, _PLENTY_FOR_A_WIDE_D1 = 2, 16
_CALIBRATION_BATCHES, _HEAD_VALUES = 30, 2**25
_LEAST_TIMM_SIDE = 96


def choose_d1(arena: Arena, source: WeightSource | None, plenty: float, device: torch.device) -> tuple[str, nn.Module]:
    """A kind and its network. `plenty` is the arithmetic, as a multiple of an untargeted run's default on a CPU."""
    if (network := ready_made(arena, source, device)) is not None:
        return "imagenet", network
    if (network := pretrained_for(arena, "backbone", source)) is not None:
        return "backbone", network
    kind = _untrained_kind(arena, plenty)
    return kind, named_network(arena, kind, source)


def sized(kind: str, shape: tuple[int, ...]) -> str:
    """An ImageNet network halves an image five times, and makes far more of a small one that is enlarged first."""
    too_small = kind.startswith("timm:") and "@" not in kind and max(shape[1:]) < _LEAST_TIMM_SIDE
    return f"{kind}@{_LEAST_TIMM_SIDE}" if too_small else kind


def _untrained_kind(arena: Arena, plenty: float) -> str:
    """When there are more answers than time to learn from them, a cheaper network does better."""
    if plenty >= _PLENTY_FOR_A_WIDE_D1:
        return "wide"
    many_answers = arena.budget >= REPLICA_ANSWERS * arena.images[0].size
    return "smooth" if many_answers and plenty < _PLENTY_FOR_A_CNN else "cnn"


@torch.no_grad()
def give_classes(arena: Arena, d1: nn.Module, clean: ReplayBuffer) -> None:
    """Fit a pretrained network's batch statistics and then its head. A random head's gradients would wreck it."""
    values, tick = arena.images[0].size, arena.ticker("fitting D1's head")
    d1.train()
    for _ in range(_CALIBRATION_BATCHES):
        in_mixed_precision(d1, clean.sample(training_batch(0, values)).images)
        tick()
    count = min(len(clean), 10 * HEAD_IMAGES, max(HEAD_IMAGES, _HEAD_VALUES // values))
    fit_head(d1.eval(), clean.latest(count), MatchLogits.for_answers(arena.clean), tick)
