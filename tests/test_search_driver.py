"""The driver: even shares, slices, replay, cohorts and searches that run dry."""

import threading
from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest
from toys import Toy

import feint
from feint.attacks import Attack
from feint.search import Driver, driver
from feint.search.rays import rays
from feint.targets import Target


@dataclass(frozen=True)
class Scripted(Attack):
    script: object

    def run(self, arena):
        self.script(arena)


def run(script, images=6, **options):
    model = Toy()
    pixels, labels = model.images(images)
    return feint.audit(model, pixels, labels, attack=Scripted(script), eps="2/255", progress=False, **options)


def harmless(case, stack=None):
    """Fresh probes that never fool the toy."""
    shape = case.image.shape if stack is None else (stack, *case.image.shape)
    while True:
        answers = yield case.origin + case.rng.uniform(-2, 2, shape)
        assert len(answers) == (stack or 1)


def drive(make_search):
    return lambda arena: Driver(arena, make_search, np.flatnonzero(arena.attacked)).advance()


def charges(result):
    return [row["queries"] for row in result.images]


def outcome(result):
    return [(row["status"], row["queries"], row["distance"]) for row in result.images]


def test_large_stacks_do_not_starve_other_searches():
    result = run(drive(lambda case: harmless(case, 100 if case.index == 0 else None)), budget=1000)
    assert result.data["stopped"] == "budget"
    assert np.ptp(charges(result)) <= 1


def test_repeats_do_not_use_up_a_share():
    def stutter(case):
        while True:
            probe = case.origin + case.rng.uniform(-2, 2, case.image.shape)
            for _ in range(1 + case.index):
                yield probe

    assert np.ptp(charges(run(drive(stutter), budget=200))) <= 1


def test_slices_spend_exactly_and_searches_keep_their_place():
    begun, spent = [], []

    def script(arena):
        sliced = Driver(arena, lambda case: begun.append(case.index) or harmless(case), arena.unsolved())
        spent.extend(sliced.advance(queries) for queries in (4, 0, 1, 19))
        spent.append(len(sliced.active()))

    assert np.ptp(charges(run(script, budget=500))) == 0
    assert spent == [4, 0, 1, 19, 6]
    assert begun == list(range(6))


def test_a_search_that_only_repeats_itself_is_ended_and_the_others_get_its_share():
    def circle(case):
        for step in count():
            yield case.origin + 1 + step % 2

    result = run(drive(lambda case: harmless(case) if case.index else circle(case)), budget=300)
    assert result.data["stopped"] == "budget"
    assert charges(result)[0] < 5


def test_cohorts_bound_the_searches_in_memory_and_share_evenly_across_a_resume(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "COHORT_VALUES", 3 * 3 * 8 * 8)
    alive, most, sent = set(), [0], count()

    def tracked(case):
        alive.add(case.index)
        most[0] = max(most[0], len(alive))
        try:
            while True:
                if next(sent) == 200:
                    raise KeyboardInterrupt
                yield case.origin + case.rng.uniform(-2, 2, case.image.shape)
        finally:
            alive.discard(case.index)

    with pytest.raises(KeyboardInterrupt):
        run(drive(tracked), images=12, budget=400, out=tmp_path / "run")
    alive.clear()
    result = run(drive(tracked), images=12, budget=400, out=tmp_path / "run")
    assert most == [3]
    assert result.data["stopped"] == "budget"
    # The check on resuming takes its queries from the later cohorts alone.
    assert np.ptp(charges(result)) <= 2


def audit(attack, model=None, **options):
    model = model or Toy()
    return feint.audit(model, *model.images(5), attack=attack, progress=False, **options)


def test_a_tiny_budget_reaches_every_image():
    result = audit("hopskipjump", eps="2/255", budget=20)
    assert {row["status"] for row in result.images} == {"held"}


@pytest.mark.parametrize("attack", ["rays", "cgba", "square"])
def test_the_batch_size_changes_nothing(attack, monkeypatch):
    wide = audit(attack, eps="20/255", budget=300)
    monkeypatch.setattr(Target, "batch_size", 1)
    assert outcome(audit(attack, eps="20/255", budget=300)) == outcome(wide)


@pytest.mark.usefixtures("no_health_probes")
@pytest.mark.parametrize("eps", ["14/255", "min"])
@pytest.mark.parametrize("attack", ["rays", "hopskipjump", "square", "bandits"])
def test_an_extended_run_sends_the_same_probes_as_an_unbroken_one(attack, eps, tmp_path):
    model = Toy()
    audit(attack, model, eps=eps, budget=203, out=tmp_path / "run")
    extended = audit(attack, model, eps=eps, budget=400, out=tmp_path / "run")
    audit(attack, whole := Toy(), eps=eps, budget=450)
    assert model.count == extended.queries["total"]
    # Checks that the model is unchanged ask again about a few images.
    probes = list(dict.fromkeys(model.seen))
    assert len(probes) > 300
    assert probes == list(dict.fromkeys(whole.seen))[: len(probes)]


def test_a_replay_longer_than_the_limit_on_repeats_goes_on(tmp_path):
    run(drive(harmless), images=1, budget=2 * driver.REPEAT_LIMIT, out=tmp_path / "run")
    extended = run(drive(harmless), images=1, budget=3 * driver.REPEAT_LIMIT, out=tmp_path / "run")
    assert charges(extended)[0] > 2.5 * driver.REPEAT_LIMIT


@dataclass(frozen=True)
class Beside(Scripted):
    runs_beside_the_model = True


def run_beside(script, model=None, images=6, **options):
    pixels, labels = Toy().images(images)
    return feint.audit(model or Toy(), pixels, labels, attack=Beside(script), eps="2/255", progress=False, **options)


def test_the_model_answers_on_the_callers_thread_while_searches_step():
    stepping, answering, threads, toy = threading.Event(), threading.Event(), set(), Toy()

    def model(batch):
        threads.add(threading.get_ident())
        if len(batch) == 3 and next(halves) == 1:
            answering.set()
            assert stepping.wait(20)
        return toy(batch)

    def search(case):
        yield case.origin + 1
        assert answering.wait(20)
        stepping.set()
        yield from harmless(case)

    halves = count()
    result = run_beside(drive(search), model, budget=30)
    assert stepping.is_set()
    assert threads == {threading.get_ident()}
    assert result.queries["uncertain"] == 0


@pytest.mark.parametrize("batch_size", [1, 2, 256])
def test_taking_turns_changes_no_outcome(batch_size):
    options = {"images": 7, "budget": 300, "batch_size": batch_size}
    assert outcome(run_beside(drive(rays), **options)) == outcome(run(drive(rays), **options))


def test_an_image_in_two_submitted_batches_is_paid_for_once():
    def script(arena):
        before, probes = arena.spent, arena.images ^ 1
        first, second = arena.submit(probes[:4]), arena.submit(probes[2:])
        assert arena.spent == before + 6
        assert np.array_equal(second().scores[:2], first().scores[2:])

    assert run_beside(script, budget=100).queries["by_stage"]["search"] == 6


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_what_waits_behind_a_failed_call_is_neither_sent_nor_charged(failure, tmp_path):
    toy, sent = Toy(), []

    def model(batch):
        sent.append(len(batch))
        if sum(sent) > 40:
            raise failure
        return toy(batch)

    with pytest.raises((feint.ModelError, KeyboardInterrupt)):
        run_beside(drive(harmless), model, budget=200, out=tmp_path / "run")
    queries = feint.Result.load(tmp_path / "run").queries
    assert (queries["total"], queries["uncertain"]) == (sum(sent), sent[-1])


def test_a_batch_that_is_never_collected_leaves_the_count_exact():
    toy, sent = Toy(), []

    def script(arena):
        for change in (1, 2, 3):
            arena.submit(arena.images ^ change)

    result = run_beside(script, lambda batch: sent.append(len(batch)) or toy(batch), budget=100)
    assert (result.queries["total"], result.queries["uncertain"]) == (sum(sent), 0)
