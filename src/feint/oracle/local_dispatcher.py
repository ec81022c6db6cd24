"""Sends queries to a model in this process, a batch at a time, each reserved before it is sent."""

import queue
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple

from numpy.typing import NDArray

from feint.errors import BudgetSpent, FeintError
from feint.oracle.ledger import Ledger
from feint.oracle.pending import PendingBatch, check_time
from feint.targets import Target
from feint.threat import Pixels


class _Call(NamedTuple):
    batch: PendingBatch
    rows: slice
    pixels: Pixels
    output: Future[NDArray[Any]]


class LocalDispatcher:
    """The model always runs on the thread that called feint, since a user's code may be tied to it.

    To keep it busy, `beside_the_model` moves everything else to another thread.
    """

    def __init__(self, target: Target, ledger: Ledger) -> None:
        self._target, self._ledger = target, ledger
        self._waiting: deque[tuple[PendingBatch, int]] = deque()
        """Each with its first row that is not reserved yet."""
        self._flying: deque[_Call] = deque()
        self._calls: queue.SimpleQueue[_Call | None] | None = None
        self._stopped = Future[NDArray[Any]]()
        """Gets the error that ends the model's thread, such as Ctrl-C."""

    @property
    def concurrent(self) -> bool:
        return self._calls is not None

    @property
    def unreserved(self) -> int:
        return sum(len(batch.pixels) - first for batch, first in self._waiting)

    def submit(self, batch: PendingBatch) -> None:
        self._raise_if_stopped()
        if len(batch.pixels):
            self._waiting.append((batch, 0))
            self._launch(ahead=True)

    def wait_for(self, batch: PendingBatch, deadline: float) -> None:
        while not batch.complete:
            if self._waiting:
                check_time(deadline)
            self._launch()
            if not self._flying:
                raise BudgetSpent
            self._land()
        self._launch(ahead=True)

    def call_off(self, cause: BaseException | None) -> None:
        """Keep the answers that the model has begun, and release the rest."""
        calls, self._flying, self._waiting = self._flying, deque(), deque()
        unsent = [call.output.cancel() for call in reversed(calls)][::-1]
        for call, cancelled in zip(calls, unsent, strict=True):
            if cancelled:
                self._ledger.release(call.batch.owners[call.rows], call.batch.stage)
            elif self._is_answered(call):
                with suppress(FeintError):
                    call.batch.receive(call.rows, call.output.result())

    def beside_the_model(self, work: Callable[[], None]) -> None:
        """Run `work` on another thread, while this one runs the model on whatever that submits."""
        calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._calls = calls
        try:
            with ThreadPoolExecutor(1, "feint") as helper:
                try:
                    outcome = helper.submit(work)
                    outcome.add_done_callback(lambda _: calls.put(None))
                    while call := calls.get():
                        self._run(call)
                except BaseException as error:
                    self._stopped.set_exception(error)
            self._raise_if_stopped()
            outcome.result()
        finally:
            self._calls, self._stopped = None, Future()

    def _raise_if_stopped(self) -> None:
        if self._stopped.done():
            self._stopped.result()

    def _launch(self, *, ahead: bool = False) -> None:
        """A second call waits behind the first, where the model can go on to it alone."""
        most = 2 if self._calls else 0 if ahead else 1
        while self._waiting and len(self._flying) < most and self._ledger.remaining:
            batch, first = self._waiting.popleft()
            rows = slice(first, min(len(batch.pixels), first + min(self._target.batch_size, self._ledger.remaining)))
            if rows.stop < len(batch.pixels):
                self._waiting.appendleft((batch, rows.stop))
            call = _Call(batch, rows, batch.path(batch.pixels[rows]), Future())
            self._ledger.reserve(batch.owners[rows], batch.stage)
            self._flying.append(call)
            if self._calls:
                self._calls.put(call)

    def _run(self, call: _Call) -> None:
        if call.output.set_running_or_notify_cancel():
            # A copy, since the model may write its next output in the same place.
            call.output.set_result(self._target.predict(call.pixels).copy())

    def _is_answered(self, call: _Call) -> bool:
        if self._calls:
            wait((call.output, self._stopped), return_when=FIRST_COMPLETED)
        return call.output.done()

    def _land(self) -> None:
        if not self._calls:
            self._run(self._flying[0])
        if not self._is_answered(self._flying[0]):
            self._raise_if_stopped()
        call = self._flying.popleft()
        call.batch.receive(call.rows, call.output.result())
