"""Checks, now and then, that the model still works. What came after the last good check can be discarded."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import numpy as np

from feint.answers import Answers
from feint.errors import BudgetSpent, ModelError
from feint.oracle import Journal, Oracle
from feint.oracle.journal import DISCARDED
from feint.service.allowance import CHECK, CONFIRM, HEALTH, PROBES, Allowance
from feint.service.known import Fault, KnownImages, differ, fault_of_probes
from feint.store import Store
from feint.threat import Pixels

Occasion = Literal["routine", "alarm", "last"]

_MOST_FALSE_ALARMS = 4
"""Each costs an exact repeat. After so many from anchors, only the last check is made. After so many from examples,
they are left out of the evenly spaced checks."""
_PROBE_TOLERANCE = 0.2
"""More than one grey level in one pixel is likely to move a log-probability."""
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

    A probe with another answer proves nothing, since a defence may decline it, so it is looked into.
    """

    def __init__(
        self, oracle: Oracle, journal: Journal, store: Store, known: KnownImages, allowance: Allowance, minimise: bool
    ) -> None:
        self._oracle, self._journal, self._store, self._known = oracle, journal, store, known
        self._allowance = allowance
        # The closest examples sit on the boundary, where noise that has gone unnoticed undoes most of them.
        self._fewest_examples = math.inf if minimise else 2
        self._false_alarms = Counter[str](journal.notes("resume").get("false_alarms", {}))
        self._checked_at, self._lull = oracle.total, 0
        self._interval = oracle.budget / (math.ceil(allowance.health_checks / 2) + 1)

    @property
    def spent(self) -> int:
        return self._oracle.ledger.by_stage[HEALTH]

    @property
    def reserved(self) -> int:
        return max(self._allowance.closing, self._allowance.health - self.spent)

    def due(self, answers: Answers, successes: int) -> Occasion | None:
        """Half of the checks are evenly spaced. The others wait for a batch that looks like a failure."""
        oracle, checks_left = self._oracle, (self.reserved - self._allowance.closing) // PROBES
        if not checks_left or self._false_alarms["anchors"] >= _MOST_FALSE_ALARMS:
            return None
        since, last = oracle.total - self._checked_at, answers.labels[-_STREAK:]
        alike = len(last) > 0 and (last == last[0]).all() and (last[0] < 0 or successes > 1)
        if alike and since >= self._lull and checks_left > (oracle.budget - oracle.total) // self._interval:
            # A defence that declines a lot, or one change that breaks every image, looks the same each time.
            self._lull = 2 * self._lull or _FIRST_LULL
            return "alarm"
        return "routine" if since >= self._interval else None

    def check(self, occasion: Occasion) -> bool:
        """Raises ModelFault, or returns whether the model turns out to be random. If not, all so far is trusted."""
        if self._journal.trusted_answers == self._journal.last_answer:
            self._store.trust()
            return False
        known, random = self._known, self._known.random_model
        anchors, examples = known.anchors[:2], []
        if not random and (occasion != "routine" or self._false_alarms["examples"] < _MOST_FALSE_ALARMS):
            # Scores show another model on the anchors alone.
            examples = known.newest_example() + known.trusted_examples()[: occasion != "alarm" and not known.has_scores]
        if not (images := (anchors + examples)[: min(self._oracle.remaining, self.reserved)]):
            return False
        with suppress(BudgetSpent):
            # A probe is of no use without the queries to look into it.
            odd = self._odd_probes(images) if self._oracle.remaining >= 2 * len(images) else range(len(images))
            if odd and self.examine([images[row] for row in odd]) and not random:
                return True
            if not random:
                self._false_alarms.update("anchors" if row < len(anchors) else "examples" for row in odd)
                self._journal.note("resume", {"false_alarms": self._false_alarms})
            trust(self._journal, self._store)
            self._checked_at = self._oracle.total
        return False

    def examine(self, suspects: Sequence[Pixels]) -> bool:
        """Raises ModelFault, or returns whether any of these known images got another answer."""
        findings = self._known.diagnose(suspects, HEALTH, fewest_examples=self._fewest_examples)
        self._raise(findings.fault)
        return findings.moved

    def _odd_probes(self, images: list[Pixels]) -> Sequence[int]:
        """The places of the images whose probes get another answer."""
        before, after = self._probe(images)
        odd = before.labels != after.labels if self._known.random_model else differ(before, after, _PROBE_TOLERANCE)
        anchors_hold = bool((before.labels == after.labels)[: len(self._known.anchors[:2])].all())
        takes_probes = self._journal.notes("model").get("takes_probes")
        anchors = self._known.anchors[: max(0, self._oracle.remaining - len(images))]
        if takes_probes is None:
            self._journal.note("model", {"takes_probes": anchors_hold})
        elif takes_probes and not anchors_hold and not self._known.random_model and len(anchors) > 2:
            # A cache in front of a dead model would still answer the known images themselves.
            self._raise(fault_of_probes(*self._probe(anchors)))
        return [row for row, flag in enumerate(odd) if flag]

    def _probe(self, images: list[Pixels]) -> tuple[Answers, Answers]:
        return self._known.recall(images), self._known.ask([_nudged(image, self.spent) for image in images], HEALTH)

    def _raise(self, fault: Fault | None) -> None:
        if fault:
            self._journal.note("model", {"faulty": True})
            raise ModelFault(self._oracle.model_name, fault)


def _nudged(image: Pixels, turn: int) -> Pixels:
    probe = np.array(image, order="C")
    probe.flat[(turn + 1) * _STRIDE % probe.size] ^= 1
    return probe
