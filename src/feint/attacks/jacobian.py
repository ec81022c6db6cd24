"""Papernot's substitute, with Jacobian augmentation."""

from dataclasses import dataclass

import torch

from feint.arena import Arena
from feint.attacks.substitutes import SubstituteAttack
from feint.surrogates import Ensemble, ReplayBuffer
from feint.surrogates.choosing import jacobian_queries
from feint.surrogates.training import Fit, match_labels
from feint.threat import Pixels

_DOUBLINGS_BEFORE_RESERVOIR = 3


@dataclass(frozen=True)
class Jacobian(SubstituteAttack):
    """Trains one substitute on labels, doubling its query set along the substitute's Jacobian."""

    name = "jacobian"

    architecture: str = "a"
    step: float = 0.1
    period: int = 3
    reservoir: int | None = None

    def kinds(self) -> list[str]:
        return [self.architecture]

    def fit(self, arena: Arena) -> Fit:
        return match_labels

    def first_size(self, queries: int) -> int:
        return max(1, queries // 20)

    def augment(self, ensemble: Ensemble, buffer: ReplayBuffer, first: int, number: int) -> Pixels:
        """The step changes sign every `period` rounds. After three doublings only a uniform sample is augmented."""
        rows = torch.randperm(len(buffer), device=buffer.device)
        if number > _DOUBLINGS_BEFORE_RESERVOIR:
            rows = rows[: self.reservoir or 4 * first]
        sign = (-1) ** ((number - 1) // self.period) if self.period else 1
        return jacobian_queries(ensemble, buffer[rows], sign * self.step)
