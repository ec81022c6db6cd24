"""The one way to ask the model: cached, reserved before it is sent, and on disk before it is used."""

import math
from collections import Counter

import numpy as np

from feint.answers import Answers
from feint.errors import BudgetSpent, Stop
from feint.oracle.courier import Courier
from feint.oracle.journal import Journal, StoredAnswer
from feint.oracle.ledger import Ledger
from feint.oracle.outputs import OutputReader
from feint.oracle.purchase import Purchase, Witness, check_time, decode, digests_of, encode
from feint.targets import Target
from feint.targets.http import Remote
from feint.threat import Ints, Pixels


class Oracle:
    def __init__(self, target: Target, journal: Journal, reader: OutputReader, budget: int) -> None:
        self._target, self._journal = target, journal
        self.reader, self.ledger = reader, Ledger(journal, budget)
        self.deadline = math.inf
        self.witness: Witness = lambda *_: None
        """Sees every answer. What it writes to the journal is committed together with that answer."""
        self._last_reusable = math.inf
        self._courier = None
        if isinstance(target, Remote):
            target.classes = target.classes or reader.classes
            self._courier = Courier(target, self.ledger, journal)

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

    def ask(self, pixels: Pixels, owners: Ints, stage: str, *, afresh: bool = False) -> Answers:
        """Answer every image. When the budget cannot cover them, answer the first ones and raise BudgetSpent."""
        self.check_time()
        digests = digests_of(pixels)
        stored = {} if afresh else self._find(digests, self._last_reusable)
        merging = math.isinf(self._last_reusable) and not afresh
        if not stored and (not merging or len(set(digests)) == len(digests)):
            return self._buy(pixels, owners, digests, stage)

        paid = [row for row, digest in enumerate(digests) if digest not in stored]
        if merging:
            paid = sorted({digests[row]: row for row in reversed(paid)}.values())
        paid_digests = [digests[row] for row in paid]
        try:
            bought = encode(paid_digests, self._buy(pixels[paid], owners[paid], paid_digests, stage))
        except Stop:
            self._show_free(pixels, owners, digests, stored | self._find(paid_digests), paid, stage)
            raise
        stored |= {answer[0]: answer for answer in bought}
        self._show_free(pixels, owners, digests, stored, paid, stage)
        by_row = dict(zip(paid, bought, strict=True))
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

    def _show_free(
        self,
        pixels: Pixels,
        owners: Ints,
        digests: list[bytes],
        stored: dict[bytes, StoredAnswer],
        paid: list[int],
        stage: str,
    ) -> None:
        """A cache hit may have a new owner, for whom it has not been judged yet."""
        free = sorted({row for row, digest in enumerate(digests) if digest in stored}.difference(paid))
        if free:
            answers = decode([stored[digests[row]] for row in free], self.reader)
            with self._journal.transaction(flush=False):
                self.witness(pixels[free], owners[free], answers, stage)

    def _buy(self, pixels: Pixels, owners: Ints, digests: list[bytes], stage: str) -> Answers:
        purchase = Purchase(pixels, owners, digests, stage, self._journal, self.reader, self.witness)
        try:
            if self._courier:
                self._courier.deliver(purchase, self.deadline)
            else:
                self._call(purchase)
        finally:
            purchase.close()
        return purchase.answers()

    def _call(self, purchase: Purchase) -> None:
        start, count = 0, len(purchase.pixels)
        while start < count:
            self.check_time()
            if not self.remaining:
                raise BudgetSpent
            rows = slice(start, min(count, start + min(self._target.batch_size, self.remaining)))
            self.ledger.reserve(purchase.owners[rows], purchase.stage)
            purchase.receive(rows, self._target.predict(purchase.pixels[rows]))
            start = rows.stop
