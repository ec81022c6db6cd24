"""The count of queries against the budget, by stage and by image."""

from collections import Counter

from feint.oracle.journal import Journal
from feint.threat import Ints

NOBODY = -1
"""The owner of a query that is not about one audited image."""


class Ledger:
    def __init__(self, journal: Journal, budget: int) -> None:
        self._journal, self.budget = journal, budget
        self.held_back = 0
        """Queries that are kept from the attack, to confirm its successes."""
        journal.mirror(self._load)

    @property
    def remaining(self) -> int:
        return max(0, self.budget - self.total - self.held_back)

    def reserve(self, owners: Ints, stage: str, *, retried: int = 0) -> None:
        """Charge queries before they are sent."""
        self._add(owners, stage, 1, retried)

    def release(self, owners: Ints, stage: str, *, retried: int = 0) -> None:
        """Take back the charge for queries that certainly never reached the model."""
        self._add(owners, stage, -1, retried)

    def _add(self, owners: Ints, stage: str, sign: int, retried: int) -> None:
        owned = owners[owners != NOBODY]
        with self._journal.transaction():
            self._journal.count(stage, reserved=sign * len(owners), retried=sign * retried)
            self._journal.charge(owned, sign)
            self.by_stage[stage] += sign * len(owners)
            self.total += sign * len(owners)
            (self.charges.update if sign > 0 else self.charges.subtract)(owned.tolist())

    def _load(self) -> None:
        self.by_stage = Counter({stage: count.reserved for stage, count in self._journal.stages().items()})
        self.total = self.by_stage.total()
        self.charges = Counter(self._journal.charges())
