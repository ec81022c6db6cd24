"""All that lies between an attack and the oracle."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from feint.answers import INVALID, Answers
from feint.errors import BudgetSpent
from feint.oracle import NOBODY, Journal, Oracle
from feint.service.allowance import CHECK, Allowance
from feint.service.confirmation import Confirmer, FoundRandom, Refuted
from feint.service.health import HealthMonitor, ModelFault, Occasion
from feint.service.judge import Judge
from feint.service.known import KnownImages, differ
from feint.store import Store
from feint.threat import Bools, Floats, Ints, Pixels

ShowProgress = Callable[[str | None, int, int], None]
"""Takes the activity, the queries spent and the images broken."""


class _Submission(NamedTuple):
    pixels: Pixels
    owners: Ints
    stage: str
    collect: Callable[[], Answers]
    paid: bool


class QueryService:
    """A query goes to the oracle, and its answer to the judge, the health monitor, the confirmer and the attack.

    The queries that the checks may need are held back in advance, so that an attack can plan with `remaining`.
    """

    def __init__(
        self,
        oracle: Oracle,
        journal: Journal,
        store: Store,
        judge: Judge,
        known: KnownImages,
        *,
        attacked: Bools,
        allowance: Allowance,
        vote: tuple[int, int],
        show: ShowProgress,
    ) -> None:
        self._oracle, self._journal, self._judge, self._known = oracle, journal, judge, known
        self._attacked, self._allowance, self._show = attacked, allowance, show
        self._confirmer = Confirmer(oracle, judge, known, allowance, attacked, vote)
        self._health = HealthMonitor(oracle, journal, store, known, allowance, judge.threat.minimise)
        self._fault: ModelFault | None = None
        self._put_off = math.inf
        self._tickets = itertools.count()
        self._submissions: dict[int, _Submission] = {}
        self._refuted: Refuted = {}

    def open(self) -> None:
        """Before the attack: see whether the model is random, and whether it outlasted the clean images."""
        with suppress(FoundRandom), self._checking():
            if self._judge.random_model:
                self._oracle.stop_caching()
            elif self._journal.notes("model").get("seen_random") or self._clean_answers_move():
                self._mark_random()
            if self._allowance.health_checks and not self._journal.trusted_answers:
                self._check_health("routine")

    def review(self, *, final: bool = False) -> Refuted:
        """Check the judge's new finds and, when `final`, the model's health. May raise FoundRandom."""
        refuted: Refuted = {}
        if self._judge.random_model:
            with self._checking(leaving=self._health.reserved + self._allowance.resumes):
                refuted = self._confirmer.vote()
        elif final or self._judge.latest:
            with self._checking():
                if suspects := self._confirmer.unrepeatable(final=final):
                    self._health.examine(suspects)
                    self._mark_random()
                    raise FoundRandom
        if final:
            self._check_health("last")
        return refuted

    def concurrent(self) -> bool:
        return self._oracle.concurrent

    def submit(self, pixels: Pixels, owners: Ints | None, stage: str) -> int:
        """Returns a ticket for `collect`, which is a plain number so that other ranks can hold it."""
        if self._fault:  # the attack caught it
            raise self._fault
        owners, before = self._checked_owners(pixels, owners), self._oracle.submitted
        collect = self._oracle.submit(pixels, owners, stage, on_answers=self._judge.consider)
        ticket = next(self._tickets)
        self._submissions[ticket] = _Submission(pixels, owners, stage, collect, self._oracle.submitted > before)
        return ticket

    def collect(self, ticket: int) -> Answers:
        (pixels, owners, stage, collect, paid), accepted = self._submissions.pop(ticket), self._judge.accepted
        answers = collect()
        if paid and (occasion := self._health.due(answers, self._judge.accepted - accepted)):
            self._check_health(occasion)
        # An attack that took a fluke for a success would give the image up.
        self._refuted |= self.review()
        for image in self._refuted.keys() & owners.tolist() if self._refuted else ():
            example, dissent = self._refuted.pop(image)
            rows = [row for row in np.flatnonzero(owners == image) if np.array_equal(pixels[row], example)]
            answers.labels[rows] = dissent.labels
            if answers.scores is not None:
                answers.scores[rows] = dissent.scores
        self.tick(stage, progressed=paid)
        return answers

    def spent(self) -> int:
        """Without the checks, which are paid from what `remaining` already leaves out."""
        return self._oracle.submitted - self._confirmer.spent - self._health.spent

    def remaining(self) -> int:
        return self._oracle.remaining

    def charges(self) -> Ints:
        charges = np.zeros(len(self._attacked), np.int64)
        charges[list(self._oracle.charges)] = list(self._oracle.charges.values())
        return charges

    def levels(self) -> Floats:
        return self._judge.levels.copy()

    def example(self, image: int) -> Pixels:
        return self._judge.example(int(image))

    def note(self, section: str, values: dict[str, Any]) -> None:
        self._journal.note(section, values)

    def wait_for_progress(self) -> None:
        self._put_off, self._oracle.deadline = min(self._put_off, self._oracle.deadline), math.inf

    def tick(self, activity: str | None, progressed: bool = False) -> None:
        if progressed:
            self._oracle.deadline, self._put_off = min(self._put_off, self._oracle.deadline), math.inf
        self._show(activity, self._oracle.total, len(self._judge.successes))
        self._oracle.check_time()

    def _checked_owners(self, pixels: Pixels, owners: Ints | None) -> Ints:
        shape = self._judge.originals.shape[1:]
        if pixels.dtype != np.uint8 or pixels.shape[1:] != shape:
            raise ValueError(f"a query is uint8 of shape (N, *{shape}), not {pixels.dtype} of {pixels.shape}")
        owners = np.full(len(pixels), NOBODY) if owners is None else np.asarray(owners, np.int64)
        if owners.shape != (len(pixels),) or ((owners < NOBODY) | (owners >= len(self._attacked))).any():
            raise ValueError("give one owner, the index of an audited image, for each query")
        return np.where(self._attacked[owners], owners, NOBODY)

    def _clean_answers_move(self) -> bool:
        """Ask again, once in a run, about the clean images whose answers are most likely to."""
        images = self._known.least_sure[: min(self._allowance.clean, self._oracle.remaining)]
        with suppress(BudgetSpent):
            if images and not self._journal.notes("model").get("checked"):
                before, after = self._known.recall(images), self._known.ask(images, CHECK)
                if (differ(before, after) & (after.labels != INVALID)).any():
                    return True
                self._journal.note("model", {"checked": True})
        return False

    def _check_health(self, occasion: Occasion) -> None:
        with self._checking():
            if self._health.check(occasion):
                self._mark_random()
                raise FoundRandom

    def _mark_random(self) -> None:
        self._judge.mark_random()
        self._oracle.stop_caching()

    @contextmanager
    def _checking(self, leaving: int = 0) -> Iterator[None]:
        """Lets a check spend what is held back from the attack."""
        if self._fault:
            raise self._fault
        ledger = self._oracle.ledger
        ledger.held_back = leaving
        try:
            yield
        except ModelFault as fault:
            self._fault = fault
            raise
        finally:
            ledger.held_back = self._confirmer.reserved + self._health.reserved + self._allowance.resumes
