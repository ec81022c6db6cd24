"""The scheduler, with scripted strategies."""

from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feint.attacks.scheduler import Cost, Quote, Scheduler, Strategy


@dataclass
class Job:
    queries: float = 10_000
    arithmetic: float = 1000
    used: Cost = field(default_factory=Cost)
    done: float = 0

    def left(self):
        return Cost(self.queries - self.used.queries, max(0, self.arithmetic - self.used.arithmetic))

    def spent(self):
        return self.used

    def progress(self):
        return self.done


class Scripted(Strategy):
    """`gain` gives a unit's progress from the units that this strategy has had."""

    def __init__(self, name, job, gain, each=(1, 0), most=10**6, hope=0, free=False):
        self.name, self.job, self.gain, self.units, self.slices = name, job, gain, 0, 0
        self.each, self.most, self.hope, self.free = Cost(*each), most, hope, free

    def quote(self):
        return Quote(self.each, self.most - self.units, hope=self.hope)

    def run(self, units):
        self.slices += 1
        for _ in range(0 if self.free else min(units, int(self.job.left().queries // self.each.queries))):
            self.job.done += self.gain(self.units)
            self.job.used = Cost(*map(sum, zip(self.job.used, self.each, strict=True)))
            self.units += 1


def run(job, *strategies, records=None):
    scheduler = Scheduler(job, strategies, records)
    while scheduler.step():
        pass
    return scheduler


@pytest.mark.parametrize("order", [1, -1])
def test_the_faster_strategy_gets_nearly_everything_but_the_other_is_tried_again(order):
    job = Job()
    fast, slow = Scripted("fast", job, lambda _: 0.01), Scripted("slow", job, lambda _: 0.002)
    run(job, *[fast, slow][::order])
    assert fast.units + slow.units == 10_000
    assert fast.units > 9000
    assert slow.slices > 1


def test_a_strategy_that_is_used_up_gives_way():
    job = Job()
    brief, steady = Scripted("brief", job, lambda units: 0.1 * (units < 1000)), Scripted("steady", job, lambda _: 0.01)
    run(job, brief, steady)
    assert 1000 <= brief.units < 2500


def test_a_strategy_that_starts_to_work_later_is_noticed():
    job = Job()
    late, steady = (
        Scripted("late", job, lambda _: 0.1 * (job.used.queries > 2000)),
        Scripted("steady", job, lambda _: 0.01),
    )
    run(job, late, steady)
    assert late.units > 1000


def test_arithmetic_has_a_price():
    job = Job()
    dear, cheap = Scripted("dear", job, lambda _: 0.015, each=(1, 0.5)), Scripted("cheap", job, lambda _: 0.01)
    run(job, dear, cheap)
    assert cheap.units > 9 * dear.units


def test_a_strategy_ends_with_the_arithmetic_and_the_rest_go_on():
    job = Job()
    dear, cheap = Scripted("dear", job, lambda _: 10, each=(1, 1)), Scripted("cheap", job, lambda _: 0.001)
    run(job, dear, cheap)
    assert 1000 <= dear.units < 1050
    assert job.used.queries == 10_000


@pytest.mark.parametrize(("gain", "bought"), [(0.001, True), (0.9, False)])
def test_training_is_bought_only_when_searching_is_too_slow(gain, bought):
    job = Job()
    learn, search = (
        Scripted("learn", job, lambda _: 0, (500, 50), most=1, hope=100),
        Scripted("search", job, lambda _: gain),
    )
    run(job, learn, search)
    assert learn.units == bought


def test_a_strategy_that_only_repeats_itself_is_ended():
    job = Job()
    stuck = Scripted("stuck", job, None, free=True)
    run(job, stuck)
    assert 1 < stuck.slices < 50


def test_a_resumed_job_goes_by_its_records():
    job = Job(queries=2000)
    fast, slow = Scripted("fast", job, lambda _: 0.01), Scripted("slow", job, lambda _: 0)
    records, before = run(job, slow, fast).records, (fast.slices, slow.slices)
    job.queries = 4000
    Scheduler(job, [slow, fast], records).step()
    assert (fast.slices, slow.slices) == (before[0] + 1, before[1])


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.integers(1, 3000))
def test_the_whole_budget_is_spent_and_earns_most_of_what_the_best_strategy_would(gains, queries):
    job = Job(queries)
    run(job, *(Scripted(str(place), job, lambda _, gain=gain: gain) for place, gain in enumerate(gains)))
    assert job.used.queries == queries
    assert job.done >= (0.7 * queries - len(gains)) * max(gains) - 0.01 * queries
