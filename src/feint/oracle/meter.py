"""The one way to ask the model: cached, reserved before it is sent, and on disk before it is used."""

import math
from collections import Counter

import numpy as np

from feint.answers import Answers
from feint.errors import BudgetSpent, Stop
from feint.images.photos import RealPath
from feint.oracle.dispatcher import Dispatcher
from feint.oracle.journal import Journal, StoredAnswer
from feint.oracle.ledger import Ledger
from feint.oracle.outputs import OutputReader
from feint.oracle.pending import OnAnswers, PendingBatch, check_time, decode, digests_of, encode
from feint.targets import Target
from feint.targets.http import Remote
from feint.threat import Ints, Pixels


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
        self._dispatcher = None
        if isinstance(target, Remote):
            target.classes = target.classes or reader.classes
            self._dispatcher = Dispatcher(target, self.ledger, journal)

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
        return self.ledger.remaining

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
        self.check_time()
        digests = digests_of(pixels)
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

        try:
            fresh = encode(paid_digests, self._send(pixels[paid], owners[paid], paid_digests, stage, on_answers))
        except Stop:
            pass_on_hits(stored | self._find(paid_digests))
            raise
        stored |= {answer[0]: answer for answer in fresh}
        pass_on_hits(stored)
        by_row = dict(zip(paid, fresh, strict=True))
        return decode([by_row.get(row) or stored[digest] for row, digest in enumerate(digests)], self.reader)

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

    def _send(self, pixels: Pixels, owners: Ints, digests: list[bytes], stage: str, on_answers: OnAnswers) -> Answers:
        batch = PendingBatch(pixels, owners, digests, stage, self._journal, self.reader, on_answers)
        try:
            if self._dispatcher:
                self._dispatcher.dispatch(batch, self.path, self.deadline)
            else:
                self._call(batch)
        finally:
            batch.close()
        return batch.answers()

    def _call(self, batch: PendingBatch) -> None:
        start, count = 0, len(batch.pixels)
        while start < count:
            self.check_time()
            if not self.remaining:
                raise BudgetSpent
            rows = slice(start, min(count, start + min(self._target.batch_size, self.remaining)))
            self.ledger.reserve(batch.owners[rows], batch.stage)
            batch.receive(rows, self._target.predict(self.path(batch.pixels[rows])))
            start = rows.stop
