"""Surrogates that grow with an audit: in terms on the pool, and then on every answer."""

import math
from dataclasses import asdict, dataclass, replace

import numpy as np
from torch import nn

from feint.arena import Arena
from feint.devices import pick_device
from feint.surrogates.augment import warp
from feint.surrogates.backbones import WeightSource
from feint.surrogates.ensemble import Ensemble
from feint.surrogates.lessons import Lesson, empty_lessons
from feint.surrogates.networks import build_network, multiplications
from feint.surrogates.precision import MixedPrecision
from feint.surrogates.pretrained import pretrained_for, ready_made
from feint.surrogates.soften import follow, frozen, softened
from feint.surrogates.syllabus import add_pool_lessons, ignores_mirroring, pool_quota, split_audited_images
from feint.surrogates.tensors import seeded
from feint.surrogates.training import (
    BATCH,
    MatchLogits,
    Trainer,
    affordable_samples,
    augmented,
    hardened,
    match_labels,
    match_smoothed_labels,
)

_SMALL, _COARSE, _PRETRAINED = "small", "coarse", "backbone"
_TERMS = 3
_TERM_RATE, _LATER_SMALL_RATE, _SEARCH_RATE = 0.01, 0.025, 0.007
_LEAST_TERM_SAMPLES = 2000
_AVERAGING = 0.05

# How often a network sees each answer, and the most multiplications that this may cost on a CPU. Answers near the
# boundary sharpen the small network, but the pretrained one gains more from further passes over the pool.
_POOL_PASSES = {_SMALL: 8, _COARSE: 8, _PRETRAINED: 3}
_POOL_WORK = {_SMALL: 0.8e12, _COARSE: 0.4e12, _PRETRAINED: 2.7e12}
_SEARCH_PASSES, _SEARCH_WORK = 6, 2e12
_HARD_TERM = {_SMALL: 2.5, _COARSE: 4, _PRETRAINED: 2}
"""The factor on the last term when surrogates agree with the model and their examples still fail."""

# The small network's agreement with the model, below which it is no help, and above which one term is enough.
_USEFUL, _KNOWS_CLEAN_IMAGES = 0.85, 0.9


@dataclass
class _Progress:
    terms: int = 0
    pool_used: int = 0
    mirrored: bool = False
    agreement: float = 0
    """Of the small network with the model, on audited images that it has not seen."""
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
            self._given.append(MixedPrecision(softened(network)))

    @property
    def guides(self) -> list[nn.Module]:
        return [*self._given, *map(MixedPrecision, self._averages.values())]

    @property
    def mirrored(self) -> bool:
        return self._progress.mirrored

    def can_study(self) -> bool:
        progress, pool = self._progress, len(self._arena.pool)
        easy = progress.terms == 1 and progress.agreement >= _KNOWS_CLEAN_IMAGES
        if easy or (self._given and pool <= len(self._arena.images)):
            return False
        return progress.terms < (_TERMS if pool else 1)

    def study(self) -> None:
        """One term: label more of the pool, and train on all of it. Each term is twice as long as the last."""
        arena, progress = self._arena, self._progress
        share, quota = 2.0 ** (progress.terms + 1 - _TERMS), pool_quota(arena, self._basics.capacity)
        progress.pool_used = add_pool_lessons(arena, self._basics, progress.pool_used, math.ceil(share * quota))
        seen, unseen = split_audited_images(arena, quota)
        if not progress.terms:
            progress.mirrored = ignores_mirroring(arena)
            seen = seen if len(self._basics) else np.union1d(seen, arena.unsolved()[:1])
            self._basics.add(arena.images[seen], arena.clean[seen])
            self._adopt(_SMALL, build_network(_SMALL, self._shape, arena.classes))
            if (backbone := pretrained_for(arena, _PRETRAINED, self._source)) is not None:
                self._adopt(_PRETRAINED, backbone)
        losses = {f"{kind} network's loss": self._train_term(kind, share) for kind in self._trainers}
        progress.terms += 1
        if _SMALL in self._trainers and len(unseen):
            guesses = self._ensemble().logits(arena.images[unseen])[0].argmax(1).numpy()
            progress.agreement = float(np.mean(guesses == arena.clean.labels[unseen]))
        arena.record_curve("surrogates", progress.terms, **losses, **self._ensemble().measure(arena))
        # Many classes make a slow start, so the small network gets a second term to prove itself.
        if progress.terms > 1 or not self.can_study():
            self._keep_the_better_kind()

    def _keep_the_better_kind(self) -> None:
        """Where small networks can learn the task, a second one joins for the last term."""
        if not self._small_is_useful():
            self._trainers.pop(_SMALL, None)
            self._averages.pop(_SMALL, None)
        elif self.can_study() and _PRETRAINED in self._trainers:
            self._adopt(_COARSE, build_network(_COARSE, self._shape, self._arena.classes))

    def review(self) -> None:
        """Train on the answers that came in since the last review: the small network, and the others in turn."""
        fresh, self._counted = self.recent.added - self._counted, self.recent.added
        # While terms remain, the next would undo this.
        if not self._small_is_useful() or self.can_study():
            return
        others = [kind for kind in self._trainers if kind != _SMALL and _COARSE in self._trainers]
        self._progress.owed += fresh * min(_SEARCH_PASSES, self._samples(_SMALL, _SEARCH_WORK) / self._arena.budget)
        while self._progress.owed >= BATCH:
            self._progress.owed -= BATCH
            self._revise(_SMALL, 0.85, _SEARCH_RATE, _AVERAGING)
            if others:
                others.append(kind := others.pop(0))
                self._revise(kind, 0.6, _SEARCH_RATE / (2 if kind == _PRETRAINED else 1), 2 * _AVERAGING)

    def _revise(self, kind: str, recent_share: float, rate: float, averaging: float) -> None:
        trainer = self._trainers[kind]
        trainer.step(self._draw(BATCH, recent_share), self._match_scores or match_labels, rate)
        follow(self._averages[kind], trainer.network, averaging)
        self._arena.tick()

    def _small_is_useful(self) -> bool:
        return _SMALL in self._trainers and (_PRETRAINED not in self._trainers or self._progress.agreement >= _USEFUL)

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

    def _adopt(self, kind: str, network: nn.Module) -> None:
        network = network.to(self.device).eval()
        if kind == _PRETRAINED:
            average = softened(network)
        else:
            # Soft gradients help on photographs, and only cost time on line drawings.
            average = frozen(network) if self._shape[0] == 1 else softened(network, sharpness=1)
        self._trainers[kind], self._averages[kind] = Trainer(network), average
        self._costs[kind] = multiplications(network, self._shape, self.device)

    def _samples(self, kind: str, work: float) -> float:
        return affordable_samples(work * self._effort, self._costs[kind], self.device)

    def _train_term(self, kind: str, share: float) -> float:
        wanted = max(_POOL_PASSES[kind] * len(self._basics), min(_LEAST_TERM_SAMPLES, 50 * len(self._basics)))
        samples = int(min(wanted, share * self._samples(kind, _POOL_WORK[kind])))
        trainer, hard = self._trainers[kind], _COARSE in self._trainers
        fit, tick = self._match_scores or match_smoothed_labels, self._arena.ticker(f"training {kind}")

        def draw(count: int) -> Lesson:
            lesson = self._draw(count, 0.15 if kind == _SMALL else 0, warped=hard)
            return hardened(lesson, trainer.network, fit) if hard and kind == _PRETRAINED else lesson

        rate = _LATER_SMALL_RATE if self._progress.terms and kind != _PRETRAINED else _TERM_RATE
        with seeded(self._arena.rng("term", self._progress.terms, kind)):
            loss = trainer.train(draw, fit, int(samples * _HARD_TERM[kind]) if hard else samples, rate, tick)
        follow(self._averages[kind], trainer.network, 1)
        return loss

    def _draw(self, count: int, recent_share: float, *, warped: bool = False) -> Lesson:
        """Answers near the boundary would not hold for a shifted image, so only clean ones are augmented."""
        recent = min(len(self.recent), round(count * recent_share))
        basics = self._basics.sample(count - recent)
        basics = augmented(replace(basics, images=warp(basics.images)) if warped else basics, mirrored=self.mirrored)
        return basics + self.recent.sample(recent, recency=2) if recent else basics

    def _ensemble(self) -> Ensemble:
        return Ensemble(list(self._averages.values()), list(self._averages), self.device)
