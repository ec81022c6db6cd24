"""DDSG-GAN."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from feint.arena import Arena
from feint.attacks.generative import GenerativeAttack
from feint.generators.curriculum import Curriculum
from feint.generators.game import Rules
from feint.generators.losses import GeneratorLoss
from feint.generators.schedule import Schedule
from feint.surrogates.training import MatchLogits, match_labels


class _Published(NamedTuple):
    pretraining: int
    interval: int
    generator_rate: float
    d1_rate: float
    early_margin: float
    late_margin: float


_PRESETS = {
    "mnist-linf": _Published(20, 20, 1e-3, 1e-4, 10, 20),
    "mnist-l2": _Published(5, 10, 1e-3, 1e-4, 1, 1),
    "cifar10": _Published(1, 1, 1e-5, 1e-3, 10, 20),
    "tiny-imagenet": _Published(1, 1, 1e-3, 1e-4, 1, 1),
}
_LAST_EARLY_EPOCH = 20


@dataclass(frozen=True)
class Ddsg(GenerativeAttack):
    """Trains a generator against a surrogate discriminator and a realism discriminator; one pass makes an example."""

    name = "ddsg"

    preset: Literal["fitted", "mnist-linf", "mnist-l2", "cifar10", "tiny-imagenet"] = "fitted"
    realism: float | None = None
    confidence: float = 10.0

    @property
    def refined(self) -> bool:
        return self.preset == "fitted"

    @property
    def clipped(self) -> bool:
        return not self.refined

    def rules(self, arena: Arena, curriculum: Curriculum) -> Rules:
        if self.refined:
            realism = 0.01 if self.realism is None else self.realism
            # The paper's 1 / CE pulls hardest on examples that already work.
            loss = GeneratorLoss(realism=realism, margin=1, hinge=1, confidence=self.confidence)
            fit = MatchLogits.for_answers(arena.clean) or match_labels
            return Rules.fitted(loss, fit, curriculum, refined=True)
        paper, realism = _PRESETS[self.preset], 1 if self.realism is None else self.realism

        def published(epoch: int) -> GeneratorLoss:
            return GeneratorLoss(1, realism, paper.early_margin if epoch <= _LAST_EARLY_EPOCH else paper.late_margin)

        return Rules(published, match_labels, "adam", paper.generator_rate, paper.d1_rate, 1e-4, 2, 1, refined=False)

    def plan(
        self, arena: Arena, pool: int, queries: int, samples: float, d1_samples: float, curriculum: Curriculum
    ) -> Schedule:
        if self.refined:
            return super().plan(arena, pool, queries, samples, d1_samples, curriculum)
        paper = _PRESETS[self.preset]
        return Schedule.published(pool, queries, paper.pretraining, paper.interval)
