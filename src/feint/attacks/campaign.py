"""Guided searches on many images, with surrogates that learn from their answers."""

import math
from collections import deque
from collections.abc import Iterable

import numpy as np

from feint.answers import Answers
from feint.arena import Arena
from feint.errors import Stop
from feint.search import Case, Driver, Search
from feint.search.adviser import Adviser
from feint.search.driver import cohorts_of
from feint.search.guided import Foothold, guided_turn
from feint.search.rays import rays
from feint.search.reuse import reuse_examples
from feint.surrogates.learner import Learner
from feint.surrogates.tensors import seeded
from feint.threat import Ints, Pixels

_COHORT_VALUES = 2**25
_YIELD_ROUNDS = 3
_AMPLE = 4
_IDLE_LIMIT = 100
_CHECKPOINTS = 10
_BEFORE_SWEEP = 0.4
"""In queries for each value of an image."""
_SWEEP_START = 1.5
"""Of a foothold's radius, at which the goal is met only now and then."""


class Campaign:
    """Searches while that promises to finish the job, and otherwise buys the surrogates another term."""

    def __init__(self, arena: Arena, learner: Learner, *, reuse: bool, focus: bool) -> None:
        self._arena, self._learner = arena, learner
        self._watched = arena.watched_by(learner.recent.add)
        self._reuse, self._focus = reuse, focus
        self._holds: dict[int, Foothold] = {}
        self._rival, self._outdone = 0.0, False

    def remember(self, answered: Iterable[tuple[Pixels, Answers]]) -> None:
        for pixels, answers in answered:
            self._learner.recent.add(pixels, answers)

    def run(self, rival: float = 0) -> None:
        """`rival` is the share of the images that a plain search would break. Surrogates far behind it give way."""
        arena, self._rival = self._arena, rival
        cohorts = cohorts_of(np.flatnonzero(arena.attacked), _COHORT_VALUES // arena.images[0].size)
        with seeded(arena.rng("campaign", arena.spent)):
            if not self._learner.guides:
                self._learner.study()
            while arena.remaining and len(arena.unsolved()):
                before = arena.spent
                for number, cohort in enumerate(cohorts):
                    if not self._outdone and len(own := self._open(cohort)):
                        share = len(own) / len(self._open(np.concatenate(cohorts[number:])))
                        self._run_cohort(
                            f"footholds-{number}", cohort, arena.spent + math.ceil(share * arena.remaining)
                        )
                if arena.spent == before:
                    return

    def _open(self, images: Ints) -> Ints:
        return np.intersect1d(images, self._arena.unsolved())

    def _run_cohort(self, name: str, cohort: Ints, limit: int) -> None:
        self._restore(name)
        try:
            self._search(name, cohort, limit)
        except Stop:
            self._save(name)
            raise
        self._save(name)

    def _search(self, name: str, cohort: Ints, limit: int) -> None:
        arena, learner = self._arena, self._learner
        history: deque[tuple[int, int]] = deque(maxlen=_YIELD_ROUNDS + 1)
        interval = max(1000, (limit - arena.spent) // _CHECKPOINTS)
        saved, idle, adviser = -interval, 0, self._new_adviser()
        while arena.spent < limit and len(images := self._open(cohort)) and idle < _IDLE_LIMIT:
            before = arena.spent
            if self._can_sweep(images, limit):
                self._save(name)
                Driver(arena, self._sweep, images, name="sweep").advance(limit - before)
                return
            history.append((before, len(images)))
            if learner.can_study() and self._stalled(history, limit):
                if self._reuse:
                    reuse_examples(self._watched, images)
                learner.study()
                history.clear()
                saved, adviser = -interval, self._new_adviser()
                continue
            self._round(adviser, images, limit - before)
            if self._rival:
                transferred = 1 - len(self._open(cohort)) / len(images)
                self._outdone, self._rival = transferred < self._rival / 2, 0
                if self._outdone:
                    return
            learner.review()
            idle = idle + 1 if arena.spent == before else 0
            if arena.spent - saved >= interval:
                self._save(name)
                saved = arena.spent

    def _can_sweep(self, images: Ints, limit: int) -> bool:
        """Whether guidance has had its chance, and the budget lets `rays` try each value, which finishes better."""
        arena, threat = self._arena, self._arena.threat
        if threat.access != "label" or threat.norm != "linf" or threat.targeted or threat.eps is None:
            return False
        values, had = len(images) * math.prod(arena.images.shape[1:]), int(arena.charges()[images].sum())
        return had >= _BEFORE_SWEEP * values and had + limit - arena.spent >= (1 + _BEFORE_SWEEP) * values

    def _sweep(self, case: Case) -> Search:
        if (hold := self._holds.get(case.index)) is None or not hold.reached:
            return rays(case)
        return rays(case, case.apply(np.sign(hold.direction) * np.float32(_SWEEP_START * hold.radius)))

    def _stalled(self, history: deque[tuple[int, int]], limit: int) -> bool:
        """Whether the latest rounds, kept up, would not break what is left several times over."""
        if len(history) <= _YIELD_ROUNDS:
            return False
        (first_spent, first_left), (spent, left) = history[0], history[-1]
        return (first_left - left + 0.5) * (limit - spent) < _AMPLE * left * (spent - first_spent) or (
            first_left == left and spent - first_spent > 200
        )

    def _choose(self, images: Ints) -> Ints:
        """Images near their goal go every round. Others, and those that have had a lot, go less often."""
        arena = self._arena
        if arena.threat.eps is None or not self._focus:
            return images
        charges = arena.charges()[images]
        gaps = np.array([self._holds[image].gap(arena.threat.radius) for image in images.tolist()])
        gaps *= 1 + charges / (charges.mean() + arena.remaining / len(images))
        # Far images teach the surrogates and may yet come near, which matters less as the budget runs out.
        chances = np.maximum(0.03, (np.quantile(gaps, 0.25) / gaps) ** (1.5 + 2 * arena.spent / arena.budget))
        return images.compress(arena.rng("focus", arena.spent).random(len(images)) < chances)

    def _round(self, adviser: Adviser, images: Ints, queries: int) -> None:
        arena, stage = self._arena, "guided" if adviser.rounds else "transfer"
        for image in set(images.tolist()) - self._holds.keys():
            self._holds[image] = Foothold.first(arena.images.shape[1:], arena.threat)
        images = (self._choose(images) if adviser.rounds else images)[:queries]
        holds = [self._holds[image] for image in images.tolist()]
        advice = dict(zip(images.tolist(), adviser.advise(images, holds), strict=True))

        def turn(case: Case) -> Search:
            return guided_turn(case, self._holds[case.index], advice[case.index])

        Driver(self._watched, turn, images, stage, f"guided {arena.spent} {holds[0].turns}").advance(queries)

    def _new_adviser(self) -> Adviser:
        return Adviser(self._arena, self._learner.guides, self._learner.device, mirrored=self._learner.mirrored)

    def _save(self, name: str) -> None:
        """Velocities soon come back, so only the directions are kept."""
        self._learner.save()
        unsolved = set(self._arena.unsolved().tolist())
        holds = {str(image): hold for image, hold in self._holds.items() if image in unsolved}
        directions = {image: hold.direction.astype(np.float16) for image, hold in holds.items()}
        facts = {image: vars(hold) | {"direction": None, "velocity": None} for image, hold in holds.items()}
        self._arena.store.save(name, directions, facts)

    def _restore(self, name: str) -> None:
        directions, facts = self._arena.store.load(name) or ({}, {})
        self._holds = {}
        for image, saved in directions.items():
            arrays = {"direction": saved.astype(np.float32), "velocity": np.zeros(saved.shape, np.float32)}
            self._holds[int(image)] = Foothold(**facts[image] | arrays)
