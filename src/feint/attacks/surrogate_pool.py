"""An audit's surrogates from round to round: train them, measure them against the model, and weight them."""

from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from feint.arena import Arena
from feint.arithmetic import Arithmetic
from feint.attacks.cohort import Cohort
from feint.search import Case
from feint.search.fingerprint import measure_reach, queries_per_image, stands_out
from feint.search.prior import GradientPrior
from feint.search.state import SearchState
from feint.surrogates.learner import Learner
from feint.surrogates.members import Member
from feint.surrogates.public import list_backbones
from feint.surrogates.tensors import seeded
from feint.surrogates.training import device_factor
from feint.threat import Floats

_TRIAL_STEPS = 4
_TRIAL_SHARE = 0.004
"""Of the queries and of the arithmetic, for measuring one surrogate."""
_FEWEST_TRIALS, _MOST_TRIALS = 12, 48
_EVIDENCE_SHARPNESS = 6
_FULL_AGREEMENT = 0.97
_REAL_GAIN = 1.1


class SurrogatePool:
    def __init__(self, arena: Arena, arithmetic: Arithmetic, backbone: str, exclude: str) -> None:
        self._arena, self._arithmetic = arena, arithmetic
        with seeded(arena.rng("learner")):
            self.learner = Learner(arena, list_backbones(backbone, exclude, arena.offline), arithmetic)
        arithmetic.allowance *= device_factor(self.learner.device)
        self.room_to_improve, self.generation = 1.0, 0
        if self.learner.members and not self._unmeasured():
            self._adopt()

    def next_round(self) -> int | None:
        return 0 if self._unmeasured() else self.learner.next_round()

    def _unmeasured(self) -> list[Member]:
        return [member for member in self.learner.members if member.reach is None]

    def study(self, cohort: Cohort) -> None:
        """The user's own surrogates get their try before anything is trained."""
        learner = self.learner
        before = max((member.reach or 0 for member in learner.members), default=0)
        if learner.under_way or not self._unmeasured():
            learner.study()
        with seeded(self._arena.rng("fingerprint", learner.rounds)):
            self._measure(cohort)
        self._arena.record_curve("surrogates", learner.rounds, **learner.report())
        best = max(learner.members, key=lambda member: member.reach or 0)
        # Agreement on images that were trained on says nothing.
        disagreement = 1 if learner.trains_on_audited else max(0, _FULL_AGREEMENT - (best.agreement or 0))
        self.room_to_improve = min(1, 10 * disagreement) * (1 if (best.reach or 0) > _REAL_GAIN * before else 0.1)
        self._adopt()

    def seeded(self) -> AbstractContextManager[None]:
        return seeded(self._arena.rng("slice", self._arena.spent, round(self._arithmetic.used)))

    def _adopt(self) -> None:
        self.prior, self.generation = self._prior_of(self.learner.members), 1 + self.learner.rounds

    def _prior_of(self, members: list[Member]) -> GradientPrior:
        learner = self.learner
        return GradientPrior(self._arena, members, self._arithmetic, learner.device, mirrored=learner.mirrored)

    def _measure(self, cohort: Cohort) -> None:
        """A view that is not shifted shows a shared parent best, since the two networks' strides then line up."""
        members, public, cases = self.learner.members, {}, self._trial_cases(cohort)
        if len(members) == 1 and not self.learner.rounds:
            members[0].reach, members[0].shifting = 1e-3, 0.5
            return
        for member in self._unmeasured():
            reaches = self._trial(cases, replace(member, shifting=0))
            member.reach = float(reaches.mean())
            if (member.kind or "").startswith("public:"):
                public[member.name.partition(",")[0]] = reaches
        # Backbones that are measured together have had the same training.
        if parent := stands_out(public):
            self._arena.disclose(resembles=parent)
        if (best := max(members, key=lambda member: member.reach or 0)).shifting is None:
            unshifted, shifted = best.reach or 0, float(self._trial(cases, best).mean())
            best.shifting = _share_by_evidence(shifted, unshifted)
            smoothed = self._trial(cases, replace(best, shifting=float(shifted > unshifted), smoothing=1)).mean()
            best.smoothing = _share_by_evidence(float(smoothed), max(shifted, unshifted))

    def _trial_cases(self, cohort: Cohort) -> list[Case]:
        """Always the same images, so that surrogates can be compared from one round to the next."""
        arena, each = self._arena, queries_per_image(self._arena)
        dearest = max(member.cost for member in self.learner.members)
        affordable = min(arena.budget / each, self._arithmetic.allowance / (2 * _TRIAL_STEPS * dearest))
        count = min(
            int(np.clip(_TRIAL_SHARE * affordable, _FEWEST_TRIALS, _MOST_TRIALS)), arena.remaining // (12 * each)
        )
        return [cohort.cases[image] for image in arena.rng("trial").permutation(cohort.images)[:count].tolist()]

    def _trial(self, cases: list[Case], member: Member) -> Floats:
        if not cases:
            return np.zeros(1)
        self._arena.tick(f"measuring {member.name}")
        radius = SearchState.first(cases[0]).radius
        directions = self._prior_of([member]).descend(cases, [radius] * len(cases), [-1] * len(cases), _TRIAL_STEPS)
        return measure_reach(self._arena, cases, directions, radius)


def _share_by_evidence(reach: float, reach_without: float) -> float:
    odds = float((reach + 1e-3) / (reach_without + 1e-3)) ** _EVIDENCE_SHARPNESS
    return odds / (1 + odds)
