"""The default attack: one budget across all the images, spent on whichever strategy is making progress."""

import math
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from feint.arena import Arena
from feint.arithmetic import Arithmetic
from feint.attacks.base import EVERY_NORM, Attack, Batch, Needs
from feint.attacks.cohort import Cohort
from feint.attacks.plain_strategies import Evolve, Frequencies, Gabor, PlainSearch
from feint.attacks.scheduler import Record, Scheduler, Strategy
from feint.attacks.shared_changes import Patterns, Reuse
from feint.attacks.surrogate_strategies import Guide, Learn, Surrogates, Transfer
from feint.errors import InputError, Stop
from feint.search.driver import COHORT_VALUES, cohorts_of, fair_share
from feint.store import Store
from feint.threat import Ints, Pixels, Threat

VERSION = 6
"""Raised whenever the strategies or their defaults change, so that results can say which `auto` they had."""
_BEGIN_ANY_SEARCH = ("patterns", "search", "transfer", "guided")
_CHECKPOINTS = 8
_WORTH_ANOTHER_PASS = 0.8


@dataclass(frozen=True)
class Guided(Attack):
    """Learns surrogates from the pool and from every answer, and lets their gradients steer a search."""

    name = "guided"
    needs = Needs(norms=EVERY_NORM)
    offered: ClassVar[tuple[str, ...]] = ("reuse", "learn", "transfer", "guided", "evolution", "frequencies")

    effort: float = 1.0
    backbone: str = "auto"
    exclude: str = ""
    focus: bool = True
    reuse: bool = False
    transfer: bool = True
    guided: bool = True
    evolution: bool = True
    frequencies: bool = True

    def strategies(self) -> list[str]:
        return [name for name in self.offered if getattr(self, name, True)]

    def described(self) -> dict[str, Any]:
        return super().described() | {"version": VERSION, "strategies": self.strategies()}

    def check_threat(self, threat: Threat) -> None:
        starters = [name for name in self.offered if name in _BEGIN_ANY_SEARCH]
        if set(starters).isdisjoint(self.strategies()):
            raise InputError(f"{self.name} begins its searches with one of {', '.join(starters)}, and all are off")
        if (self.backbone, self.exclude) not in (("auto", ""), ("none", "")):
            from feint.surrogates.public import list_backbones

            list_backbones(self.backbone, self.exclude, offline=True)

    def run(self, arena: Arena) -> None:
        arithmetic = Arithmetic.allowed(arena.budget, arena.images.shape[1:], self.effort)
        surrogates = Surrogates(arithmetic, self.backbone, self.exclude)
        if resumed := arena.store.load("arithmetic"):
            arithmetic.used = resumed[1]["used"]
            # Loading the surrogates again may take all of a short --max-time.
            arena.wait_for_progress()
        cohorts = cohorts_of(np.flatnonzero(arena.attacked), COHORT_VALUES // arena.images[0].size)
        before = math.inf
        # What one cohort leaves goes to the others, until the strategies have next to nothing new to ask.
        while 0 < arena.remaining < _WORTH_ANOTHER_PASS * before:
            before = arena.remaining
            for number, images in enumerate(cohorts):
                if queries := _queries_for(arena, images, np.concatenate(cohorts[number:])):
                    cohort = Cohort(arena, images, queries, arithmetic, focus=self.focus)
                    self._run_cohort(cohort, surrogates, f"states-{number}")

    def _run_cohort(self, cohort: Cohort, surrogates: Surrogates, name: str) -> None:
        arena = cohort.arena
        directions, facts = arena.store.load(name) or ({}, {"states": {}, "records": {}, "generations": {}})
        cohort.restore(directions, facts["states"])
        learning = "learn" in self.strategies()
        if learning and (arena.surrogates or surrogates.pool or facts.get("learning")):
            surrogates.load(cohort)
        transfer = Transfer(cohort, surrogates, facts["generations"])

        def descents_due() -> bool:
            return self.transfer and len(transfer.due()) > 0

        strategies: list[Strategy] = [
            Patterns(cohort),
            Reuse(cohort),
            PlainSearch(cohort, last_resort=learning and arena.threat.eps is None),
            Learn(cohort, surrogates, descents_due),
            transfer,
            Guide(cohort, surrogates, descents_due),
            Gabor(cohort),
            Evolve(cohort),
            Frequencies(cohort),
        ]
        records = {strategy: Record(**record | {"idle": 0}) for strategy, record in facts["records"].items()}
        scheduler = Scheduler(cohort, [each for each in strategies if each.name in self.strategies()], records)

        def save() -> None:
            if surrogates.pool:
                surrogates.pool.learner.save()
            directions, facts["states"] = cohort.saved()
            facts["records"] = {strategy: asdict(record) for strategy, record in scheduler.records.items()}
            arena.store.save(name, directions, facts | {"learning": bool(surrogates.pool)})
            arena.store.save("arithmetic", {}, {"used": surrogates.arithmetic.used})

        saved = (arena.spent, surrogates.generation)
        try:
            while surrogates.step(scheduler):
                if arena.spent - saved[0] > max(1000, arena.budget / _CHECKPOINTS) or surrogates.generation > saved[1]:
                    save()
                    saved = (arena.spent, surrogates.generation)
        except Stop:
            save()
            raise
        save()

    def craft(self, store: Store, threat: Threat, batch: Batch, device: str) -> Pixels:
        from feint.attacks.transfer import craft_on_learnt
        from feint.crafting import Crafter

        return craft_on_learnt(Crafter("auto" if threat.eps is None else "diverse"), store, threat, batch, device)


@dataclass(frozen=True)
class Auto(Guided):
    """Spends one budget across all the images, on whatever is breaking them. The default."""

    name = "auto"
    offered = ("patterns", "reuse", "search", "learn", "transfer", "guided", "gabor", "evolution", "frequencies")

    reuse: bool = True
    patterns: bool = True
    search: bool = True
    learn: bool = True
    gabor: bool = True


def _queries_for(arena: Arena, images: Ints, waiting: Ints) -> int:
    images, waiting = (np.intersect1d(group, arena.unsolved()) for group in (images, waiting))
    if not len(images):
        return 0
    return int(np.clip(math.ceil(fair_share(arena, images, waiting, arena.remaining)), 0, arena.remaining))
