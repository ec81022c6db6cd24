"""Repeats successes: the first few, to notice a random model, and then every one of a random model."""

from contextlib import suppress

import numpy as np

from feint.answers import Answers
from feint.auditing.plan import Plan
from feint.auditing.repeats import differ
from feint.errors import BudgetSpent, Stop
from feint.judge import Judge
from feint.oracle import NOBODY, Oracle
from feint.threat import Bools, Ints, Pixels

STAGE = "confirm"


class FoundRandom(Stop):
    """Successes that the attack relied on may be gone, so it starts again, replaying what it was told."""

    reason = "random"


class Confirmer:
    """A confident clean image keeps its label under noise. A new success sits by the boundary, and does not."""

    def __init__(self, plan: Plan, oracle: Oracle, judge: Judge, attacked: Bools) -> None:
        self._oracle, self._judge, self._attacked = oracle, judge, attacked
        self._needed, self._repeats = plan.confirm
        self._minimise, self._allowed = plan.threat.minimise, plan.allowance.successes
        self._most_held = (plan.budget - len(attacked)) // 2
        # So that the same command on a finished run can still notice another model behind the URL or callable.
        self._for_resume = 0 if plan.target.digest else plan.allowance.resume
        if judge.doubting:
            oracle.stop_caching()
        self._hold_back()

    @property
    def spent(self) -> int:
        return self._oracle.ledger.by_stage[STAGE]

    def review(self, *, final: bool = False) -> dict[int, tuple[Pixels, Answers]]:
        """Check the judge's new finds. Returns each refuted example, with an answer that spoke against it."""
        if not (final or self._judge.latest or self._judge.unconfirmed):
            return {}
        refuted: dict[int, tuple[Pixels, Answers]] = {}
        self._oracle.ledger.held_back = 0
        try:
            with suppress(BudgetSpent):
                if not self._judge.doubting and self._flips(self._to_repeat(final)):
                    self._judge.doubt()
                    self._oracle.stop_caching()
                    raise FoundRandom
                self._vote(refuted)
        finally:
            self._hold_back()
        return refuted

    def _to_repeat(self, final: bool) -> list[int]:
        latest, self._judge.latest = self._judge.latest, []
        due = self._allowed - self.spent
        if final:
            return (list(self._judge.successes) * max(0, due))[:due] if due > 0 else []
        if self._minimise:
            # The first examples are far from the boundary, so spread the repeats over a quarter of the budget.
            due = min(due, 4 * self._allowed * self._oracle.total // self._oracle.budget - self.spent)
        return latest[: max(0, due)]

    def _flips(self, images: list[int]) -> bool:
        if not (images := images[: self._oracle.remaining]):
            return False
        examples = np.stack([self._judge.example(image) for image in images])
        _, before = self._oracle.recall(examples)
        after = self._oracle.ask(examples, np.full(len(images), NOBODY), STAGE, afresh=True)
        return bool(differ(before, after).any())

    def _vote(self, refuted: dict[int, tuple[Pixels, Answers]]) -> None:
        """Repeat each candidate until it has fooled the model often enough, or no longer can."""
        judge = self._judge
        # Only as many at once as the budget can see through.
        while len(images := np.array(list(judge.unconfirmed)[: max(1, self._oracle.remaining // self._repeats)])):
            examples = np.stack([judge.example(image, confirmed=False) for image in images.tolist()])
            hits: Ints = np.zeros(len(images), np.int64)
            rows = np.arange(len(images))
            for asked in range(1, self._repeats + 1):
                answers = self._oracle.ask(examples[rows], images[rows], STAGE, afresh=True)
                hits[rows] += judge.fooled(images[rows], answers)
                won, lost = hits[rows] >= self._needed, asked - hits[rows] > self._repeats - self._needed
                for place in np.flatnonzero(won | lost):
                    image, example = int(images[rows[place]]), examples[rows[place]]
                    if lost[place]:
                        refuted[image] = example, answers[place : place + 1]
                        self._oracle.amend(example[None], refuted[image][1])
                    judge.rule(image, confirmed=bool(won[place]))
                rows = rows[~(won | lost)]

    def _hold_back(self) -> None:
        if self._judge.doubting:
            open_images = int(self._attacked.sum()) - (0 if self._minimise else len(self._judge.successes))
            held = min(self._most_held, self._repeats * open_images)
        else:
            held = max(0, self._allowed - self.spent)
        self._oracle.ledger.held_back = held + self._for_resume
