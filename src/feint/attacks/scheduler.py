"""Gives each slice of a budget to the strategy that has lately made the most progress for its cost.

Cost is queries and arithmetic, each as a share of what is left of it. The clock plays no part, so a slow machine gets
the same audit later.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

_OWN_MEMORY = 0.6
"""The weight that a strategy's record keeps at each of its slices."""
_STALE_AFTER = 0.4
"""The cost, spent on others, over which a record fades by a factor of e."""
_BONUS = 0.15
"""Of a usual slice's progress. It is added to each record, so one that has faded is tried again."""
_LEAST_MERIT = 0.25
"""The part of the bonus that goes even to a strategy that has never made progress."""
_SMALLEST_SLICE, _LARGEST_SLICE = 0.004, 0.015
_SLICE_OF_THE_PAST, _FIRST_QUERIES = 0.15, 200
_IDLE_LIMIT, _FEW_NEW = 12, 0.2


class Cost(NamedTuple):
    queries: float = 0
    arithmetic: float = 0
    repeats: float = 0
    """Queries that the cache answered."""


class Quote(NamedTuple):
    """A strategy's next slice: up to `most` units, such as images, each of which costs `each`."""

    each: Cost
    most: int
    least: int = 1
    hope: float = 0
    """The progress that a unit of new work might make, whatever the record says. A first slice is hoped to make 1."""


class Strategy(ABC):
    name: str

    @abstractmethod
    def quote(self) -> Quote | None:
        """None while there is nothing to do."""

    @abstractmethod
    def run(self, units: int) -> None: ...


class Job(Protocol):
    def left(self) -> Cost:
        """What may still be spent. No queries are left once the job is done."""

    def spent(self) -> Cost: ...

    def progress(self) -> float: ...


@dataclass
class Record:
    """A strategy's recent slices, with the older ones discounted."""

    progress: float = 0
    cost: float = 0
    total: float = 0
    """Its progress in the whole job."""
    idle: int = 0


class Scheduler:
    """Progress gets harder as a job goes on, so a strategy's last rate is a fair bound on its next one."""

    def __init__(self, job: Job, strategies: Sequence[Strategy], records: dict[str, Record] | None = None) -> None:
        self._job, self._strategies = job, strategies
        self.records = {strategy.name: (records or {}).get(strategy.name, Record()) for strategy in strategies}
        self._usual_progress = 1e-6

    def step(self) -> bool:
        """Run one slice, and return whether there was one to run."""
        left, job = self._job.left(), self._job
        if left.queries <= 0:
            return False
        quotes = {
            each: quote for each in self._strategies if (quote := each.quote()) and self._is_open(each, quote, left)
        }
        bids = [(*self._bid(each, quote, left), each) for each, quote in quotes.items()]
        if not bids:
            return False
        _, units, chosen = max(bids, key=lambda bid: bid[0])
        progress, spent = job.progress(), job.spent()
        chosen.run(units)
        used = Cost(*(after - before for after, before in zip(job.spent(), spent, strict=True)))
        self._record(chosen, max(0.0, job.progress() - progress), used, left)
        return True

    def _is_open(self, strategy: Strategy, quote: Quote, left: Cost) -> bool:
        affordable = quote.most > 0 and (not quote.each.arithmetic or left.arithmetic > 0)
        return affordable and (quote.hope > 0 or self.records[strategy.name].idle < _IDLE_LIMIT)

    def _bid(self, strategy: Strategy, quote: Quote, left: Cost) -> tuple[float, int]:
        """The rate to expect, and the size of the slice. Slices grow while a strategy keeps winning."""
        record, each = self.records[strategy.name], self._price(quote.each, left)
        wanted = min(max(record.cost, _SMALLEST_SLICE), _LARGEST_SLICE, _SLICE_OF_THE_PAST * self._past(left))
        units = min(quote.most, max(quote.least, round(wanted / each)))
        if quote.hope or not record.cost:
            return (quote.hope or 1) / each, units
        merit = _LEAST_MERIT + record.total / (1e-9 + max(other.total for other in self.records.values()))
        return (record.progress + _BONUS * merit * self._usual_progress) / record.cost, units

    def _past(self, left: Cost) -> float:
        """The share of the queries that is spent. A job with a generous budget may need only a little of it."""
        spent = self._job.spent().queries
        return (spent + _FIRST_QUERIES) / (spent + left.queries)

    def _price(self, cost: Cost, left: Cost) -> float:
        """What is running out gets dearer. The unit is the whole of the queries, so that records stay comparable."""
        queries = left.queries + self._job.spent().queries
        in_queries = cost.arithmetic and cost.arithmetic * left.queries / left.arithmetic
        return max(1, cost.queries + in_queries) / queries

    def _record(self, chosen: Strategy, progress: float, used: Cost, left: Cost) -> None:
        cost = self._price(used, left)
        for name, record in self.records.items():
            kept = _OWN_MEMORY if name == chosen.name else math.exp(-cost / min(_STALE_AFTER, 2 * self._past(left)))
            record.progress, record.cost = kept * record.progress, kept * record.cost
        record = self.records[chosen.name]
        record.progress, record.cost = record.progress + progress, record.cost + cost
        record.total += progress
        # Answers from the cache are free, so a strategy that mostly repeats itself has to be ended.
        record.idle = 0 if used.queries > _FEW_NEW * used.repeats else record.idle + 1
        self._usual_progress += 0.2 * (progress + 1e-6 - self._usual_progress)
