"""Sends queries to a server: many requests at once, each attempt reserved before it is sent."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feint.errors import BudgetSpent, FeintError, InputError, ModelError, Stop
from feint.oracle.journal import Journal
from feint.oracle.ledger import Ledger
from feint.oracle.pending import PendingBatch, check_time
from feint.oracle.rate_limiter import RateLimiter
from feint.targets.http import Remedy, Remote, RequestFailed, pause_before_retry

MOST_REFUSALS = 32
"""A server that fails on this many requests in a row is broken, whatever it blames."""
_GRACE_SECONDS = 2
_LULL_SECONDS = 0.004

Outcome = NDArray[Any] | BaseException | None
"""None for a request that was called off before it was sent."""


class _CalledOff(Exception):
    pass


@dataclass(frozen=True, eq=False)
class _Request:
    batch: PendingBatch
    rows: slice
    failures: int = 0
    again: bool = False

    def __len__(self) -> int:
        return int(self.rows.stop - self.rows.start)

    def cut(self, size: int) -> list[_Request]:
        start, stop = self.rows.start, self.rows.stop
        return [replace(self, rows=slice(first, min(stop, first + size))) for first in range(start, stop, size)]


class ServerDispatcher:
    """Threads only send and wait. The journal is written by the caller's thread alone."""

    def __init__(self, target: Remote, ledger: Ledger, journal: Journal) -> None:
        self._target, self._ledger, self._journal = target, ledger, journal
        self._limiter = RateLimiter(target.server)
        self._connections = threading.Semaphore(target.server.concurrency)
        self._largest_answered = self._refusals = 0
        self._called_off = threading.Event()
        self._waiting: deque[_Request] = deque()
        self._flying: set[_Request] = set()
        self._landed: queue.SimpleQueue[tuple[_Request, Outcome]] = queue.SimpleQueue()

    @property
    def concurrent(self) -> bool:
        """Where requests are rationed, smaller batches would only need more of them."""
        return not self._target.server.rate

    @property
    def unreserved(self) -> int:
        return sum(map(len, self._waiting))

    def submit(self, batch: PendingBatch) -> None:
        if count := len(batch.pixels):
            self._waiting.extend(_Request(batch, slice(0, count)).cut(self._limiter.share(count)))
            self._top_up()

    def wait_for(self, batch: PendingBatch, deadline: float) -> None:
        while not batch.complete:
            self._step(deadline)
        self._top_up()

    def call_off(self, cause: BaseException | None) -> None:
        """Keep the answers that are already on their way, and release what has not been sent."""
        self._called_off.set()
        patience = math.inf if cause is None or isinstance(cause, FeintError | Stop) else _GRACE_SECONDS
        until = time.monotonic() + min(patience, 3 * self._target.server.timeout)
        try:
            with suppress(queue.Empty):
                while self._flying:
                    landing = self._landed.get(timeout=max(0, until - time.monotonic()))
                    with suppress(FeintError):
                        self._account(*landing)
        finally:
            self._waiting, self._flying, self._landed = deque(), set(), queue.SimpleQueue()

    def _top_up(self) -> None:
        if self._wants_more() and not self._limiter.wait:
            self._launch()

    def _step(self, deadline: float) -> None:
        if self._waiting:
            check_time(deadline)
        if not self._flying and not self._ledger.remaining:
            raise BudgetSpent
        self._top_up()
        timeout = max(0, min(self._limiter.wait, deadline - time.monotonic())) if self._wants_more() else None
        with suppress(queue.Empty):
            self._land(*self._landed.get(timeout=timeout))
            for _ in range(self._let_burst_pass()):
                self._land(*self._landed.get())

    def _let_burst_pass(self) -> int:
        """Replies come in bursts, and bookkeeping amid one delays the next requests. Returns how many landed."""
        connections, seen = self._target.server.concurrency, -1
        while len(self._flying) > connections and seen < (seen := self._landed.qsize()) < connections - 1:
            time.sleep(_LULL_SECONDS)
        return self._landed.qsize()

    def _wants_more(self) -> bool:
        """After a failure everything lands first. Otherwise top up in bulk, which saves trips to the disk."""
        most_flying = 0 if self._called_off.is_set() else 1.5 * self._target.server.concurrency
        return len(self._flying) <= most_flying and self._could_launch()

    def _could_launch(self) -> bool:
        return bool(self._waiting and self._ledger.remaining and len(self._flying) < self._limiter.outstanding)

    def _launch(self) -> None:
        if not self._flying:
            self._called_off = threading.Event()
        launched = []
        try:
            with self._journal.transaction():
                while self._could_launch() and not self._limiter.wait:
                    request, *rest = self._waiting.popleft().cut(min(self._target.batch_size, self._ledger.remaining))
                    self._waiting.extendleft(reversed(rest))
                    owners = request.batch.owners[request.rows]
                    self._ledger.reserve(owners, request.batch.stage, retried=len(request) * request.again)
                    self._flying.add(request)
                    launched.append(request)
                    self._limiter.sent()
        except BaseException:
            self._flying.difference_update(launched)
            raise
        for request in launched:
            work = (request, self._called_off, self._landed)
            # Daemons, so that a request that hangs does not hold up Ctrl-C.
            threading.Thread(target=self._send, args=work, daemon=True).start()

    def _send(
        self,
        request: _Request,
        called_off: threading.Event,
        landed: queue.SimpleQueue[tuple[_Request, Outcome]],
    ) -> None:
        outcome: Outcome = None
        try:
            with suppress(_CalledOff):
                pixels = request.batch.path(request.batch.pixels[request.rows])
                outcome = self._target.exchange(pixels, self._turn(called_off))
        except BaseException as error:
            called_off.set()
            outcome = error
        landed.put((request, outcome))

    @contextmanager
    def _turn(self, called_off: threading.Event) -> Iterator[None]:
        with self._connections:
            if called_off.is_set():
                raise _CalledOff
            try:
                yield
            except BaseException:
                # Before the connection passes to the next in line.
                called_off.set()
                raise

    def _land(self, request: _Request, outcome: Outcome) -> None:
        self._account(request, outcome)
        if outcome is None:
            self._waiting.appendleft(request)
        elif isinstance(outcome, RequestFailed):
            self._remedy(replace(request, again=True), outcome)
        elif isinstance(outcome, BaseException):
            raise outcome

    def _account(self, request: _Request, outcome: Outcome) -> None:
        self._flying.discard(request)
        if outcome is None or (isinstance(outcome, RequestFailed) and not outcome.reached):
            unsent = len(request) * (request.again and outcome is None)
            with self._journal.transaction(flush=False):
                self._ledger.release(request.batch.owners[request.rows], request.batch.stage, retried=unsent)
        elif not isinstance(outcome, BaseException):
            self._largest_answered, self._refusals = max(self._largest_answered, len(request)), 0
            self._limiter.succeeded()
            request.batch.receive(request.rows, outcome)

    def _remedy(self, request: _Request, failure: RequestFailed) -> None:
        remedy, size = failure.remedy, len(request)
        if remedy == Remedy.RETRY:
            self._retry(replace(request, failures=request.failures + 1), failure)
            return
        self._refusals += remedy == Remedy.ISOLATE
        if remedy == Remedy.NONE or (remedy == Remedy.SHRINK and size == 1) or self._refusals > MOST_REFUSALS:
            raise ModelError(str(failure))
        if remedy != Remedy.REJECTED:
            self._limiter.failed(overloaded=False)
        if size > 1:
            if remedy == Remedy.SHRINK or size > self._largest_answered:
                self._target.batch_size = min(self._target.batch_size, max(self._largest_answered, size // 2), size - 1)
            self._waiting.extendleft(reversed(request.cut(-(-size // 2))))
        elif not self._largest_answered and (request.failures or not self._waiting):
            raise InputError(f"{failure}; check --protocol, --layout, --size and --form-field")
        elif remedy == Remedy.REJECTED and self._largest_answered:
            request.batch.receive(request.rows, np.ma.masked_array([0.0], True), answered=False)
        elif not self._largest_answered:
            # Another image tells a wrong request from one bad picture.
            self._waiting.append(replace(request, failures=1))
            self._waiting[0] = replace(self._waiting[0], failures=1)
        elif request.failures < min(2, self._target.server.retries):
            self._waiting.append(replace(request, failures=request.failures + 1))
        else:
            request.batch.receive(request.rows, np.array([np.nan]), answered=False)

    def _retry(self, request: _Request, failure: RequestFailed) -> None:
        seconds = pause_before_retry(failure, request.failures, self._target.server.retries)
        self._limiter.failed(overloaded=True)
        # Everything waits, so that an outage costs the retries of one request and not those of all.
        self._limiter.pause(seconds)
        self._waiting.appendleft(request)
