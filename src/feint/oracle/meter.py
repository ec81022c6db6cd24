"""The one way to ask the model: cached, reserved before it is sent, and on disk before it is used."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict

import numpy as np
import xxhash

from feint.answers import Answers
from feint.errors import BudgetSpent, OutOfTime
from feint.oracle.journal import Journal
from feint.oracle.outputs import OutputReader
from feint.targets import Target
from feint.threat import Ints, Pixels

NOBODY = -1
"""The owner of a query that is not about one audited image."""

Witness = Callable[[Pixels, Ints, Answers, str], None]


class Oracle:
    def __init__(self, target: Target, journal: Journal, reader: OutputReader, budget: int) -> None:
        self._target, self._journal = target, journal
        self.deadline = math.inf
        self.reader, self.budget = reader, budget
        self.total = sum(count.reserved for count in journal.stages().values())
        self.charges = Counter(journal.charges())
        self.caching = True
        self.witness: Witness = lambda *_: None
        """Sees every answer. What it writes to the journal is committed together with that answer."""

    @property
    def remaining(self) -> int:
        return self.budget - self.total

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def ask(self, pixels: Pixels, owners: Ints, stage: str, *, afresh: bool = False) -> Answers:
        """Answer every image. When the budget cannot cover them, answer the first ones and raise BudgetSpent."""
        self.check_time()
        pixels = np.ascontiguousarray(pixels)
        digests = [xxhash.xxh3_128_digest(image) for image in pixels.reshape(len(pixels), -1)]
        if afresh or not self.caching:
            return self._buy(pixels, owners, digests, stage)

        stored = {row[0]: row[1:] for row in self._journal.find_answers(digests)}
        first_rows: dict[bytes, int] = {}
        for row, digest in enumerate(digests):
            if digest not in stored:
                first_rows.setdefault(digest, row)
        if len(first_rows) == len(digests):
            return self._buy(pixels, owners, digests, stage)

        paid = np.fromiter(first_rows.values(), np.int64)
        try:
            self._buy(pixels[paid], owners[paid], list(first_rows), stage)
        finally:
            stored |= {row[0]: row[1:] for row in self._journal.find_answers(list(first_rows))}
            free = [row for row, digest in enumerate(digests) if digest in stored and first_rows.get(digest) != row]
            if free:
                with self._journal.transaction():
                    self.witness(pixels[free], owners[free], _decode([stored[digests[row]] for row in free]), stage)
        return _decode([stored[digest] for digest in digests])

    def _buy(self, pixels: Pixels, owners: Ints, digests: list[bytes], stage: str) -> Answers:
        parts, start = [Answers(np.empty(0, np.int64))], 0
        while start < len(pixels):
            self.check_time()
            if self.remaining <= 0:
                raise BudgetSpent
            rows = slice(start, min(len(pixels), start + min(self._target.batch_size, self.remaining)))
            self._reserve(owners[rows], stage)
            output = self._target.predict(pixels[rows])
            parts.append(self._record(pixels[rows], owners[rows], digests[rows], output, stage))
            start = rows.stop
        return Answers.join(parts)

    def _reserve(self, owners: Ints, stage: str) -> None:
        charges = Counter(owners[owners != NOBODY].tolist())
        with self._journal.transaction():
            self._journal.count(stage, reserved=len(owners))
            self._journal.charge(charges.items())
        self.total += len(owners)
        self.charges.update(charges)

    def _record(self, pixels: Pixels, owners: Ints, digests: list[bytes], output: np.ndarray, stage: str) -> Answers:
        unsettled = self.reader.kind is None
        answers = self.reader.read(output, len(pixels))
        scores = [None] * len(answers) if answers.scores is None else [row.tobytes() for row in answers.scores]
        with self._journal.transaction():
            if unsettled:
                self._journal.note("output", asdict(self.reader))
            self._journal.keep_answers(zip(digests, answers.labels.tolist(), scores, strict=True))
            self._journal.count(stage, answered=len(answers))
            self.witness(pixels, owners, answers, stage)
        return answers


def _decode(rows: list[tuple[int, bytes | None]]) -> Answers:
    labels = np.array([label for label, _ in rows], np.int64)
    if rows[0][1] is None:
        return Answers(labels)
    scores = np.frombuffer(bytearray().join(scores or b"" for _, scores in rows), np.float32)
    return Answers(labels, scores.reshape(len(rows), -1))
