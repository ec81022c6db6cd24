"""The one way to ask the model: cached, reserved before it is sent, and on disk before it is used."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from feint.answers import Answers
from feint.errors import BudgetSpent, Stop
from feint.images.photos import RealPath
from feint.oracle.journal import Journal, StoredAnswer
from feint.oracle.ledger import Ledger
from feint.oracle.local_dispatcher import LocalDispatcher
from feint.oracle.outputs import OutputReader
from feint.oracle.pending import OnAnswers, PendingBatch, check_time, decode, digests_of, encode
from feint.oracle.server_dispatcher import ServerDispatcher
from feint.targets import Target
from feint.targets.http import Remote
from feint.threat import Ints, Pixels

Collect = Callable[[], Answers]
"""Waits for the answers to a submitted batch."""


def _unjudged(*_: object) -> None:
    pass


class Oracle:
    def __init__(self, target: Target, journal: Journal, reader: OutputReader, budget: int) -> None:
        self._target, self._journal = target, journal
        self.reader, self.ledger = reader, Ledger(journal, budget)
        self.deadline = math.inf
        self.path = RealPath()
        """Queries are cached and judged as they come, and sent as this makes them."""
        self._last_reusable = math.inf
        self._pending: list[PendingBatch] = []
        self._dispatcher: ServerDispatcher | LocalDispatcher = LocalDispatcher(target, self.ledger)
        if isinstance(target, Remote):
            target.classes = target.classes or reader.classes
            self._dispatcher = ServerDispatcher(target, self.ledger, journal)

    @property
    def model_name(self) -> str:
        return self._target.name

    @property
    def budget(self) -> int:
        return self.ledger.budget

    @property
    def total(self) -> int:
        return self.ledger.total

    @property
    def remaining(self) -> int:
        return max(0, self.ledger.remaining - self._dispatcher.unreserved)

    @property
    def submitted(self) -> int:
        """`total`, with the queries that wait for their turn to be sent."""
        return self.ledger.total + self._dispatcher.unreserved

    @property
    def concurrent(self) -> bool:
        """Whether the model works on a submitted batch before it is collected."""
        return self._dispatcher.concurrent

    @property
    def charges(self) -> Counter[int]:
        return self.ledger.charges

    def stop_caching(self) -> None:
        """Reuse no answer from now on. Earlier ones still are, so that a search regains its place by replay."""
        self._last_reusable = self._journal.last_answer

    def check_time(self) -> None:
        check_time(self.deadline)

    def ask(
        self, pixels: Pixels, owners: Ints, stage: str, *, afresh: bool = False, on_answers: OnAnswers = _unjudged
    ) -> Answers:
        """Answer every image. When the budget cannot cover them, answer the first ones and raise BudgetSpent."""
        self._settle()
        return self.submit(pixels, owners, stage, afresh=afresh, on_answers=on_answers)()

    def submit(
        self, pixels: Pixels, owners: Ints, stage: str, *, afresh: bool = False, on_answers: OnAnswers = _unjudged
    ) -> Collect:
        """The first half of `ask`. Batches are sent in the order in which they are submitted."""
        self.check_time()
        digests = digests_of(pixels)
        if any(not set(batch.digests).isdisjoint(digests) for batch in self._pending):
            self._settle()
        stored = {} if afresh else self._find(digests, self._last_reusable)
        merging = math.isinf(self._last_reusable) and not afresh
        if not stored and (not merging or len(set(digests)) == len(digests)):
            return self._send(pixels, owners, digests, stage, on_answers)

        paid = [row for row, digest in enumerate(digests) if digest not in stored]
        if merging:
            paid = sorted({digests[row]: row for row in reversed(paid)}.values())
        paid_digests = [digests[row] for row in paid]

        def pass_on_hits(known: dict[bytes, StoredAnswer]) -> None:
            """A cache hit may have a new owner, for whom it has not been judged yet."""
            if free := sorted({row for row, digest in enumerate(digests) if digest in known}.difference(paid)):
                answers = decode([known[digests[row]] for row in free], self.reader)
                with self._journal.transaction(flush=False):
                    on_answers(pixels[free], owners[free], answers, stage)

        collect_paid = self._send(pixels[paid], owners[paid], paid_digests, stage, on_answers)

        def collect() -> Answers:
            try:
                fresh = encode(paid_digests, collect_paid())
            except Stop:
                pass_on_hits(stored | self._find(paid_digests))
                raise
            pass_on_hits(known := stored | {answer[0]: answer for answer in fresh})
            by_row = dict(zip(paid, fresh, strict=True))
            return decode([by_row.get(row) or known[digest] for row, digest in enumerate(digests)], self.reader)

        return collect

    def run(self, attack: Callable[[], None], *, beside_the_model: bool) -> None:
        """Run an attack, and call off whatever it has submitted and not collected."""

        def work() -> None:
            with self._calling_off():
                attack()
            self._call_off(None)

        if beside_the_model and isinstance(self._dispatcher, LocalDispatcher):
            self._dispatcher.beside_the_model(work)
        else:
            work()

    def recall(self, pixels: Pixels) -> tuple[Ints, Answers]:
        """The rows that the journal holds an answer to, and the first answer to each. Sends nothing."""
        digests = digests_of(pixels)
        stored = self._find(digests)
        rows = [row for row, digest in enumerate(digests) if digest in stored]
        return np.array(rows, np.int64), decode([stored[digests[row]] for row in rows], self.reader)

    def amend(self, pixels: Pixels, answers: Answers) -> None:
        """Replace the answers that a replay will get."""
        for answer in encode(digests_of(pixels), answers):
            self._journal.amend_answer(answer)

    def _find(self, digests: list[bytes], up_to: float = math.inf) -> dict[bytes, StoredAnswer]:
        return {answer[0]: answer for answer in self._journal.find_answers(digests, up_to)}

    def _send(self, pixels: Pixels, owners: Ints, digests: list[bytes], stage: str, on_answers: OnAnswers) -> Collect:
        batch = PendingBatch(pixels, owners, digests, stage, self.path, self._journal, self.reader, on_answers)
        self._pending.append(batch)
        with self._calling_off():
            self._dispatcher.submit(batch)
        return partial(self._collect, batch)

    def _collect(self, batch: PendingBatch) -> Answers:
        if batch in self._pending:
            with self._calling_off():
                self._dispatcher.wait_for(batch, self.deadline)
                self._pending.remove(batch)
                batch.close()
        if not batch.complete:
            raise batch.failure or BudgetSpent
        return batch.answers()

    def _settle(self) -> None:
        while self._pending:
            self._collect(self._pending[0])

    @contextmanager
    def _calling_off(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._call_off(error)
            raise

    def _call_off(self, cause: BaseException | None) -> None:
        if isinstance(cause, KeyboardInterrupt):
            self._journal.recover()
        batches, self._pending = self._pending, []
        try:
            self._dispatcher.call_off(cause)
        finally:
            for batch in batches:
                batch.failure = cause
                batch.close()
