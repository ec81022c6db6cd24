"""One call for answers that have to be paid for, and the recording of each part as it arrives."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from feint.answers import Answers
from feint.errors import OutOfTime
from feint.images.photos import RealPath
from feint.oracle.journal import Journal, StoredAnswer
from feint.oracle.outputs import OutputReader
from feint.threat import Ints, Pixels

OnAnswers = Callable[[Pixels, Ints, Answers, str], None]
"""Takes images, their owners, their answers and the stage. What it writes to the journal is committed with them."""

_ENOUGH_TO_SETTLE = 64


class PendingBatch:
    """Parts are slices of the images, and may arrive in any order."""

    def __init__(
        self,
        pixels: Pixels,
        owners: Ints,
        digests: list[bytes],
        stage: str,
        path: RealPath,
        journal: Journal,
        reader: OutputReader,
        on_answers: OnAnswers,
    ) -> None:
        self.pixels, self.owners, self.stage = pixels, owners, stage
        self.path = path
        self.failure: BaseException | None = None
        """Why it was called off."""
        self._received = 0
        self.digests, self._journal, self._reader, self._on_answers = digests, journal, reader, on_answers
        self._parts: dict[int, Answers] = {}
        self._waiting: list[tuple[slice, NDArray[Any], bool]] = []

    @property
    def complete(self) -> bool:
        return self._received == len(self.pixels)

    def receive(self, rows: slice, output: NDArray[Any], *, answered: bool = True) -> None:
        """Record the model's output, once the kind of output is clear. A server's refusal is not `answered`."""
        self._reader.check(output, rows.stop - rows.start)
        self._waiting.append((rows, output, answered))
        if not self._reader.in_doubt(output) or sum(len(part[1]) for part in self._waiting) >= _ENOUGH_TO_SETTLE:
            self._record(last=False)
        self._received += rows.stop - rows.start

    def close(self) -> None:
        """Record what is still waiting."""
        if self._waiting:
            self._record(last=True)

    def answers(self) -> Answers:
        parts = [self._parts[start] for start in sorted(self._parts)]
        return parts[0] if len(parts) == 1 else Answers.join([self._reader.blank(np.empty(0, np.int64)), *parts])

    def _record(self, *, last: bool) -> None:
        waiting, self._waiting = self._waiting, []
        reader, journal = self._reader, self._journal
        if reader.kind is None:
            reader.settle([output for _, output, _ in waiting])
            if reader.kind is None and not last:
                self._waiting = waiting
                return
            journal.note("output", asdict(reader))
        for rows, output, answered in waiting:
            answers = reader.read(output, len(output))
            # The next reservation flushes this too, so a batch waits for the disk only once.
            with journal.transaction(flush=False):
                journal.keep_answers(encode(self.digests[rows], answers))
                journal.count(self.stage, answered=len(answers) * answered)
                self._on_answers(self.pixels[rows], self.owners[rows], answers, self.stage)
            self._parts[rows.start] = answers


def check_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTime


def digests_of(pixels: Pixels) -> list[bytes]:
    return list(map(xxhash.xxh3_128_digest, np.ascontiguousarray(pixels)))


def encode(digests: list[bytes], answers: Answers) -> list[StoredAnswer]:
    scores = [None] * len(answers) if answers.scores is None else list(map(np.ndarray.tobytes, answers.scores))
    return list(zip(digests, answers.labels.tolist(), scores, strict=True))


def decode(stored: list[StoredAnswer], reader: OutputReader) -> Answers:
    labels = np.array([label for _, label, _ in stored], np.int64)
    answers = reader.blank(labels)
    if answers.scores is not None and (rows := [row for row, answer in enumerate(stored) if answer[2]]):
        joined = b"".join(scores or b"" for _, _, scores in stored)
        answers.scores[rows] = np.frombuffer(joined, np.float32).reshape(len(rows), -1)
    return answers
