"""Linear augmentation with ensemble training."""

from dataclasses import dataclass, replace
from typing import Literal

import torch

from feint.arena import Arena
from feint.attacks.substitutes import SubstituteAttack
from feint.errors import InputError
from feint.surrogates import Ensemble, ReplayBuffer
from feint.surrogates.augment import warp
from feint.surrogates.choosing import linear_queries
from feint.surrogates.training import Fit, MatchLogits, match_labels, match_probabilities
from feint.threat import Pixels

_ARCHITECTURES = "abcde"
_STEP_BY_CONTRAST = 1.0
"""In deviations of the image's own pixels. A step that suits a digit would bury a dark photograph."""


@dataclass(frozen=True)
class LinearEnsemble(SubstituteAttack):
    """Trains up to five substitutes on one query set, which grows by the initial set's size each round."""

    name = "linear-ensemble"

    confidence: float = 3.0
    passes: float = 12.0
    substitutes: int = 5
    architectures: str = _ARCHITECTURES
    step: float | None = None
    warp: float = 0.05
    direction: Literal["class", "loss"] = "class"
    signed: bool = True
    match: Literal["logits", "probabilities"] = "logits"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.substitutes <= len(_ARCHITECTURES):
            raise InputError(f"the setting substitutes is from 1 to {len(_ARCHITECTURES)}")
        if not self.architectures or set(self.architectures) - set(_ARCHITECTURES):
            raise InputError(f"the setting architectures is made of the letters {_ARCHITECTURES}")

    def kinds(self) -> list[str]:
        return list(self.architectures[: self.substitutes])

    def fit(self, arena: Arena) -> Fit:
        if self.match == "probabilities" and arena.clean.scores is not None:
            return match_probabilities
        return MatchLogits.for_answers(arena.clean) or match_labels

    def first_size(self, queries: int) -> int:
        return max(1, queries // 10)

    def augment(self, ensemble: Ensemble, buffer: ReplayBuffer, first: int, number: int) -> Pixels:
        initial = buffer[torch.arange(min(first, len(buffer)), device=buffer.device)]
        if self.warp:
            initial = replace(initial, images=warp(initial.images, self.warp))
        contrasts = initial.images.std((1, 2, 3), correction=0, keepdim=True)
        step = _STEP_BY_CONTRAST * contrasts if self.step is None else self.step
        return linear_queries(ensemble, initial, step, towards_class=self.direction == "class", signed=self.signed)
