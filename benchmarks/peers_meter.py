"""Counts a peer's queries at the model, and shares a budget evenly over the images that it has not broken."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
from peers import Peer
from strength_cases import Trial

from feint.answers import Answers
from feint.threat import WHITE, Floats

_FLOAT_SLACK = 1e-3


class _Dismissed(BaseException):
    """Ends a peer from inside the model."""


def measure_peer(peer: Peer, trial: Trial, budget: int, seed: int) -> list[int]:
    """The total number of queries at each image's first success, with one query for each image in turn."""
    np.random.seed(seed)  # noqa: NPY002 - ART and Foolbox draw from the global stream
    with ThreadPoolExecutor(len(trial.images)) as threads:
        attempts = [_Attempt(peer, trial, row) for row in range(len(trial.images))]
        waiting, breaks, spent = deque(attempt.queries(threads) for attempt in attempts), [], 0
        try:
            while waiting and spent < budget:
                queries = waiting.popleft()
                if (broken := next(queries, None)) is None:
                    continue
                spent += 1
                if broken:
                    breaks.append(spent)
                else:
                    waiting.append(queries)
        finally:
            for attempt in attempts:
                attempt.dismiss()
    return breaks


class _Attempt:
    """A peer on one image, in a thread that waits whenever it calls the model. Only one thread runs at a time."""

    def __init__(self, peer: Peer, trial: Trial, row: int) -> None:
        self._peer, self._trial, self._row = peer, trial, row
        self._batches: SimpleQueue[Floats | None] = SimpleQueue()
        self._replies: SimpleQueue[Floats | None] = SimpleQueue()

    def queries(self, threads: ThreadPoolExecutor) -> Iterator[bool]:
        """Whether each query is a success. Float pixels are allowed, and the clean image is free."""
        trial, threat = self._trial, self._trial.case.threat
        attack = threads.submit(self._peer.attack, self._model, trial, slice(self._row, self._row + 1))
        attack.add_done_callback(lambda _: self._batches.put(None))
        while (batch := self._batches.get()) is not None:
            logits = trial.model(batch)
            levels = threat.size((batch * WHITE - trial.images[self._row]).round(3))
            met = Answers(logits.argmax(1)).meet(trial.goals[self._row], threat.targeted)
            yield from (met & (levels <= threat.radius + _FLOAT_SLACK))[~(levels <= _FLOAT_SLACK)].tolist()
            self._replies.put(logits)
        attack.result()

    def dismiss(self) -> None:
        self._replies.put(None)

    def _model(self, batch: Floats) -> Floats:
        self._batches.put(np.asarray(batch, np.float32))
        if (logits := self._replies.get()) is None:
            raise _Dismissed
        return logits
