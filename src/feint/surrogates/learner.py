"""Surrogates that grow with an audit: in terms on the pool, and between terms on every answer."""

import math
from dataclasses import asdict, dataclass
from functools import partial

import numpy as np
from torch import nn

from feint.arena import Arena
from feint.devices import pick_device
from feint.surrogates.backbones import WeightSource
from feint.surrogates.ensemble import Ensemble
from feint.surrogates.lessons import Lesson, empty_lessons
from feint.surrogates.networks import build_network, multiplications
from feint.surrogates.pretrained import pretrained_for, ready_made
from feint.surrogates.soften import follow, frozen, softened
from feint.surrogates.syllabus import add_pool_lessons, ignores_mirroring, pool_quota
from feint.surrogates.tensors import seeded
from feint.surrogates.training import (
    BATCH,
    MatchLogits,
    Trainer,
    affordable_samples,
    augmented,
    match_labels,
    match_smoothed_labels,
)
from feint.threat import Ints

_SMALL = "a"
_TERMS = 3
_TERM_RATE, _ONLINE_RATE = 0.01, 0.007
_LEAST_TERM_SAMPLES = 2000
_AVERAGING = 0.05
_HOPELESS = 0.7
_KNOWS_CLEAN_IMAGES = 0.9
"""From this agreement on, a small network learns more from answers near the boundary than from the pool."""


@dataclass(frozen=True)
class _Diet:
    """How often a kind of network sees each answer, and the most multiplications that may cost on a CPU."""

    pool_passes: float
    pool_work: float
    search_passes: float = 0
    search_work: float = 0


# Answers near the boundary sharpen a small network. A pretrained one gains more from further passes over the pool.
_DIETS = {_SMALL: _Diet(8, 0.4e12, 6, 2e12), "backbone": _Diet(3, 2.7e12)}


@dataclass
class _Progress:
    terms: int = 0
    pool_used: int = 0
    mirrored: bool = False
    agreement: float = 0
    owed: float = 0
    """Training samples that past answers have earned."""


class Learner:
    """`guides` are frozen networks to take gradients from. `effort` scales the arithmetic that training may use."""

    def __init__(self, arena: Arena, source: WeightSource | None, effort: float) -> None:
        self._arena, self._source, self._shape = arena, source, arena.images.shape[1:]
        self.device = pick_device(arena.device)
        self._effort = effort
        self._basics = empty_lessons(arena, self.device, len(arena.pool) + len(arena.images))
        self.recent = empty_lessons(arena, self.device, arena.budget)
        self._match_scores = MatchLogits.for_answers(arena.clean)
        self._counted = 0
        self._progress = _Progress()
        self._trainers: dict[str, Trainer] = {}
        self._averages: dict[str, nn.Module] = {}
        self._costs: dict[str, float] = {}
        self._given = [softened(module) for module in arena.surrogates]
        self._restore()
        if not self._given and (network := ready_made(arena, source, self.device)) is not None:
            self._given.append(softened(network))

    @property
    def guides(self) -> list[nn.Module]:
        return [*self._given, *self._averages.values()]

    @property
    def mirrored(self) -> bool:
        return self._progress.mirrored

    def can_study(self) -> bool:
        if self._progress.agreement >= _KNOWS_CLEAN_IMAGES and "backbone" not in self._trainers:
            return False
        if self._given:
            return self._progress.terms < _TERMS and len(self._arena.pool) > len(self._arena.images)
        return self._progress.terms < (_TERMS if len(self._arena.pool) else 1)

    def study(self) -> None:
        """One term: label more of the pool, and train on all of it. Each term is twice as long as the last."""
        arena, progress = self._arena, self._progress
        share = 2.0 ** (progress.terms + 1 - _TERMS)
        wanted = math.ceil(share * pool_quota(arena, self._basics.capacity))
        progress.pool_used = add_pool_lessons(arena, self._basics, progress.pool_used, wanted)
        # The audited images show which networks are worth keeping, so the first term trains without some of them.
        unseen = np.arange(len(arena.images))
        if not progress.terms:
            progress.mirrored = ignores_mirroring(arena)
            self._enrol()
            if len(self._basics) < len(unseen):
                seen, unseen = np.split(arena.rng("unseen").permutation(unseen), [math.ceil(0.75 * len(unseen))])
                self._basics.add(arena.images[seen], arena.clean[seen])
        losses = {f"{kind} loss": self._train_term(kind, share) for kind in self._trainers}
        if not progress.terms:
            self._drop_hopeless(unseen)
        progress.terms += 1
        measures = self._ensemble().measure(arena)
        progress.agreement = measures["agreement"]
        arena.record_curve("surrogates", progress.terms, **losses, **measures)

    def review(self) -> None:
        """Train on the answers that came in since the last review."""
        fresh, self._counted = self.recent.added - self._counted, self.recent.added
        for kind, trainer in self._trainers.items():
            diet = _DIETS[kind]
            if not diet.search_passes:
                continue
            affordable = self._samples(kind, diet.search_work) / self._arena.budget
            self._progress.owed += fresh * min(diet.search_passes, affordable)
            while self._progress.owed >= BATCH:
                self._progress.owed -= BATCH
                trainer.step(self._draw(BATCH, recent_share=0.85), self._match_scores or match_labels, _ONLINE_RATE)
                follow(self._averages[kind], trainer.network, _AVERAGING)
                self._arena.tick()

    def save(self) -> None:
        if self._trainers and self._progress.terms:
            self._basics.save(self._arena.store, "pool-answers")
            if _SMALL in self._trainers:
                self.recent.save(self._arena.store, "search-answers")
            self._ensemble().save(self._arena.store, self._shape, self._arena.classes, progress=asdict(self._progress))

    def _restore(self) -> None:
        if saved := Ensemble.load(self._arena.store, self.device):
            ensemble, facts = saved
            self._progress = _Progress(**facts["progress"])
            for kind, network in zip(ensemble.names, ensemble.members, strict=True):
                self._adopt(kind, network)
            self._basics.restore(self._arena.store, "pool-answers")
            self.recent.restore(self._arena.store, "search-answers")
            self._counted = self.recent.added

    def _enrol(self) -> None:
        self._adopt(_SMALL, build_network(_SMALL, self._shape, self._arena.classes))
        if (backbone := pretrained_for(self._arena, "backbone", self._source)) is not None:
            self._adopt("backbone", backbone)

    def _adopt(self, kind: str, network: nn.Module) -> None:
        network = network.to(self.device).eval()
        # Soft gradients help on photographs, and only cost time on line drawings.
        average = frozen(network) if kind == _SMALL and self._shape[0] == 1 else softened(network)
        self._trainers[kind], self._averages[kind] = Trainer(network), average
        self._costs[kind] = multiplications(network, self._shape, self.device)

    def _samples(self, kind: str, work: float) -> float:
        return affordable_samples(work * self._effort, self._costs[kind], self.device)

    def _train_term(self, kind: str, share: float) -> float:
        diet = _DIETS[kind]
        wanted = max(diet.pool_passes * len(self._basics), min(_LEAST_TERM_SAMPLES, 50 * len(self._basics)))
        samples = int(min(wanted, share * self._samples(kind, diet.pool_work)))
        draw = partial(self._draw, recent_share=0.4 if diet.search_passes else 0)
        with seeded(self._arena.rng("term", self._progress.terms, kind)):
            fit, tick = self._match_scores or match_smoothed_labels, self._arena.ticker(f"training {kind}")
            loss = self._trainers[kind].train(draw, fit, samples, _TERM_RATE, tick)
        follow(self._averages[kind], self._trainers[kind].network, 1)
        return loss

    def _draw(self, count: int, recent_share: float) -> Lesson:
        """Answers near the boundary would not hold for a shifted image, so only clean ones are augmented."""
        recent = min(len(self.recent), round(count * recent_share))
        basics = augmented(self._basics.sample(count - recent), mirrored=self.mirrored)
        return basics + self.recent.sample(recent, recency=2) if recent else basics

    def _drop_hopeless(self, unseen: Ints) -> None:
        """Where the small network cannot learn even the clean images, the pretrained one carries on alone."""
        if "backbone" not in self._trainers or not len(rows := unseen[:500]):
            return
        guesses = self._ensemble().logits(self._arena.images[rows]).argmax(2).cpu().numpy()
        small, pretrained = (guesses == self._arena.clean.labels[rows]).mean(1)
        if small < min(_HOPELESS, pretrained + 0.1):
            del self._trainers[_SMALL], self._averages[_SMALL]

    def _ensemble(self) -> Ensemble:
        return Ensemble(list(self._averages.values()), list(self._averages), self.device)
