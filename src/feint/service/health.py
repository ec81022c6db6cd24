"""Checks, now and then, that the model still works. What came after the last good check can be discarded."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from feint.answers import Answers
from feint.errors import BudgetSpent, ModelError
from feint.oracle import Journal, Oracle
from feint.oracle.journal import DISCARDED
from feint.service.allowance import CHECK, CONFIRM, HEALTH, PROBES, Allowance
from feint.service.known import PLAIN_MOVE, Fault, KnownImages, differ
from feint.store import Store
from feint.threat import Pixels

_MOST_FALSE_ALARMS = 6
"""Each costs an exact repeat. After half of them only the last check uses examples, and after all it alone is made."""
_STREAK = 8
_FIRST_LULL = 32
_STRIDE = 7919
"""A prime, so that each check changes another pixel."""


class ModelFault(ModelError):
    """The model answers, but it is not working as it did."""

    def __init__(self, name: str, fault: Fault) -> None:
        super().__init__(f"{name} {fault.value}, so its answers since the last good check were discarded")


def trust(journal: Journal, store: Store) -> None:
    store.trust()
    journal.trust()


def discard_if_failed(journal: Journal, store: Store) -> None:
    """Go back to the last good check. The note outlives a crash that comes between the store and the journal."""
    if journal.notes("model").get("faulty"):
        store.discard()
        journal.discard(own_stages=(CHECK, CONFIRM, HEALTH, DISCARDED))


class HealthMonitor:
    """A probe is a known image with one value changed by one level: it is no repeat, and no cache can answer it.

    A probe with another answer proves nothing, since a defence may decline it. The known image itself then decides.
    """

    def __init__(
        self, oracle: Oracle, journal: Journal, store: Store, known: KnownImages, allowance: Allowance, minimise: bool
    ) -> None:
        self._oracle, self._journal, self._store, self._known = oracle, journal, store, known
        self._allowance = allowance
        # The closest examples sit on the boundary, where noise that has gone unnoticed undoes most of them.
        self._fewest_examples = math.inf if minimise else 2
        self._false_alarms: int = journal.notes("resume").get("false_alarms", 0)
        self._checked_at, self._lull = oracle.total, 0
        self._interval = oracle.budget / (math.ceil(allowance.health_checks / 2) + 1)

    @property
    def spent(self) -> int:
        return self._oracle.ledger.by_stage[HEALTH]

    @property
    def reserved(self) -> int:
        return max(self._allowance.closing, self._allowance.health - self.spent)

    def is_due(self, answers: Answers, successes: int) -> bool:
        """Half of the checks are evenly spaced. The others wait for a batch that looks like a failure."""
        oracle, checks_left = self._oracle, (self.reserved - self._allowance.closing) // PROBES
        since = oracle.total - self._checked_at
        if not checks_left or (self._false_alarms >= _MOST_FALSE_ALARMS and not self._known.random_model):
            return False
        if since >= self._interval:
            return True
        last = answers.labels[-_STREAK:]
        alike = len(last) > 0 and (last == last[0]).all() and (last[0] < 0 or successes > 1)
        if not alike or since < self._lull or checks_left <= (oracle.budget - oracle.total) // self._interval:
            return False
        # A defence that declines a lot, or one change that breaks every image, looks the same each time.
        self._lull = 2 * self._lull or _FIRST_LULL
        return True

    def check(self, *, final: bool) -> bool:
        """Raises ModelFault, or returns whether the model turns out to be random. If not, all so far is trusted."""
        if self._journal.trusted_answers == self._journal.last_answer:
            self._store.trust()
            return False
        known = self._known
        images = known.anchors[:2]
        if not known.random_model and (final or self._false_alarms < _MOST_FALSE_ALARMS / 2):
            images += known.newest_example() + ([] if known.has_scores else known.trusted_examples()[:1])
        if not (images := images[: min(self._oracle.remaining, self.reserved)]):
            return False
        with suppress(BudgetSpent):
            # A probe is of no use without the queries to look into it.
            suspects = self._probe(images) if self._oracle.remaining >= 2 * len(images) else images
            if suspects and self.examine(suspects) and not known.random_model:
                return True
            self._false_alarms += len(suspects)
            self._journal.note("resume", {"false_alarms": self._false_alarms})
            trust(self._journal, self._store)
            self._checked_at = self._oracle.total
        return False

    def examine(self, suspects: Sequence[Pixels]) -> bool:
        """Raises ModelFault, or returns whether any of these known images got another answer."""
        findings = self._known.diagnose(suspects, HEALTH, fewest_examples=self._fewest_examples)
        if findings.fault:
            self._journal.note("model", {"faulty": True})
            raise ModelFault(self._oracle.model_name, findings.fault)
        return findings.moved

    def _probe(self, images: list[Pixels]) -> list[Pixels]:
        """The images whose probes get another answer."""
        known = self._known
        before, after = known.recall(images), known.ask([_nudged(image, self.spent) for image in images], HEALTH)
        odd = before.labels != after.labels if known.random_model else differ(before, after, PLAIN_MOVE)
        return [images[row] for row in np.flatnonzero(odd)]


def _nudged(image: Pixels, turn: int) -> Pixels:
    probe = np.array(image, order="C")
    probe.flat[(turn + 1) * _STRIDE % probe.size] ^= 1
    return probe
