"""Repeats successes: the first few, to notice a random model, and then every one of a random model."""

from contextlib import suppress

import numpy as np

from feint.answers import INVALID, Answers
from feint.errors import BudgetSpent, Stop
from feint.oracle import Oracle
from feint.service.allowance import CONFIRM, Allowance
from feint.service.judge import Judge
from feint.service.known import KnownImages, differ
from feint.threat import Bools, Ints, Pixels

Refuted = dict[int, tuple[Pixels, Answers]]
"""By image: an example that did not hold up, and an answer that spoke against it."""


class FoundRandom(Stop):
    """Successes that the attack relied on may be gone, so it starts again, replaying what it was told."""

    reason = "random"


class Confirmer:
    """A confident clean image keeps its label under noise. A new success sits by the boundary, and does not."""

    def __init__(
        self,
        oracle: Oracle,
        judge: Judge,
        known: KnownImages,
        allowance: Allowance,
        attacked: Bools,
        vote: tuple[int, int],
    ) -> None:
        self._oracle, self._judge, self._known, self._attacked = oracle, judge, known, int(attacked.sum())
        self._allowed, self._most_reserved = allowance.successes, (oracle.budget - len(attacked)) // 2
        self._needed, self._repeats = vote

    @property
    def spent(self) -> int:
        return self._oracle.ledger.by_stage[CONFIRM]

    @property
    def reserved(self) -> int:
        judge = self._judge
        if not judge.random_model:
            return max(0, self._allowed - self.spent)
        open_images = self._attacked - (0 if judge.threat.minimise else len(judge.successes))
        return min(self._most_reserved, self._repeats * open_images)

    def unrepeatable(self, *, final: bool) -> list[Pixels]:
        """Repeat new successes while the allowance lasts, and return those that got another answer."""
        images = self._to_repeat(final)[: self._oracle.remaining]
        with suppress(BudgetSpent):
            if examples := [self._judge.example(image) for image in images]:
                before, after = self._known.recall(examples), self._known.ask(examples, CONFIRM)
                return [examples[row] for row in np.flatnonzero(differ(before, after) & (after.labels != INVALID))]
        return []

    def vote(self) -> Refuted:
        """Repeat each of a random model's successes until it has fooled the model often enough, or no longer can."""
        refuted: Refuted = {}
        with suppress(BudgetSpent):
            # Only as many at once as the budget can see through.
            while images := list(self._judge.unconfirmed)[: max(1, self._oracle.remaining // self._repeats)]:
                self._vote_on(np.array(images), refuted)
        return refuted

    def _to_repeat(self, final: bool) -> list[int]:
        latest, self._judge.latest = self._judge.latest, []
        due = self.reserved
        if final:
            return (list(self._judge.successes)[:due] * due)[:due]
        if self._judge.threat.minimise:
            # The first examples are far from the boundary, so spread the repeats over a quarter of the budget.
            due = min(due, 4 * self._allowed * self._oracle.total // self._oracle.budget - self.spent)
        return latest[: max(0, due)]

    def _vote_on(self, images: Ints, refuted: Refuted) -> None:
        judge = self._judge
        examples = np.stack([judge.example(image, confirmed=False) for image in images.tolist()])
        hits: Ints = np.zeros(len(images), np.int64)
        rows = np.arange(len(images))
        for asked in range(1, self._repeats + 1):
            answers = self._oracle.ask(examples[rows], images[rows], CONFIRM, afresh=True)
            hits[rows] += judge.fooled(images[rows], answers)
            won, lost = hits[rows] >= self._needed, asked - hits[rows] > self._repeats - self._needed
            for place in np.flatnonzero(won | lost):
                image, example = int(images[rows[place]]), examples[rows[place]]
                if lost[place]:
                    refuted[image] = example, answers[place : place + 1]
                    self._oracle.amend(example[None], refuted[image][1])
                judge.rule(image, confirmed=bool(won[place]))
            rows = rows[~(won | lost)]
