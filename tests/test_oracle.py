import shutil
import sqlite3
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feint.answers import ABSTAINED, INVALID, TIED, Answers
from feint.errors import BudgetSpent
from feint.oracle import NOBODY, Journal, Oracle, OutputReader
from feint.oracle import journal as journal_module
from feint.service import Judge
from feint.targets import Target
from feint.threat import Threat


class Brightness(Target):
    """Class 1 when the first pixel is over 100."""

    name, batch_size = "brightness", 3

    def __init__(self, answer=lambda first: np.stack([100.5 - first, first - 100.5], axis=1) / 50):
        self.seen, self.answer = [], answer

    def predict(self, pixels):
        self.seen += pixels[:, 0, 0, 0].tolist()
        return self.answer(pixels[:, 0, 0, 0].astype(float))


def flat(*levels):
    return np.broadcast_to(np.array(levels, np.uint8)[:, None, None, None], (len(levels), 1, 2, 2))


def ask(oracle, *levels, owner=0, **options):
    return oracle.ask(flat(*levels), np.full(len(levels), owner), "search", **options)


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "journal.sqlite")) as opened:
        yield opened


@given(st.lists(st.lists(st.integers(95, 110), max_size=8), max_size=6), st.integers(0, 20))
@settings(derandomize=True, max_examples=60, deadline=None)
def test_each_image_is_paid_for_once_within_the_budget(rounds, budget):
    with closing(Journal(":memory:")) as journal, pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal_module, "MOST_RECENT", 4)
        target = Brightness()
        oracle = Oracle(target, journal, OutputReader(), budget)
        with suppress(BudgetSpent):
            for levels in rounds:
                answers = ask(oracle, *levels)
                assert answers.labels.tolist() == [level > 100 for level in levels]
                if levels:
                    np.testing.assert_allclose(answers.margins(0, False), (100.5 - np.array(levels)) / 25, atol=1e-5)
        distinct = list(dict.fromkeys(level for levels in rounds for level in levels))
        assert target.seen == distinct[:budget]
        assert oracle.total == len(target.seen) == sum(journal.charges().values())
        assert len(journal._recent) < 4


def test_answers_outlive_the_process(tmp_path, monkeypatch):
    monkeypatch.setattr(journal_module, "MOST_RECENT", 4)
    target = Brightness()
    for _ in range(2):
        with closing(Journal(tmp_path / "journal.sqlite")) as journal:
            oracle = Oracle(target, journal, OutputReader(**journal.notes("output")), 8)
            assert ask(oracle, *range(97, 105)).labels.sum() == 4
    assert len(target.seen) == oracle.total == 8


def test_a_query_is_on_disk_before_it_is_sent_and_stays_charged(journal, tmp_path, tmp_path_factory):
    def crash(_):
        copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("crash") / "run")
        with closing(sqlite3.connect(copy / "journal.sqlite")) as other:
            raise RuntimeError(other.execute("SELECT reserved, answered FROM stages").fetchall())

    oracle = Oracle(Brightness(crash), journal, OutputReader(), 10)
    with pytest.raises(RuntimeError, match=r"\(2, 0\)"):
        ask(oracle, 1, 2)
    assert oracle.remaining == 8


def test_asking_afresh_or_without_the_cache_pays_again(journal):
    target = Brightness()
    oracle = Oracle(target, journal, OutputReader(), 10)
    ask(oracle, 1)
    ask(oracle, 1, 1, afresh=True)
    oracle.stop_caching()
    ask(oracle, 1, 2, 2)
    ask(oracle, 2)
    assert target.seen == [1, 1, 1, 2, 2, 2]


def test_a_saturated_first_answer_does_not_settle_the_kind(journal):
    target = Brightness(lambda first: first / 200)
    target.batch_size = 1
    oracle = Oracle(target, journal, OutputReader(), 10)
    assert ask(oracle, 200, 0, 150, 20).labels.tolist() == [1, 0, 1, 0]
    assert oracle.reader.kind == "sigmoid"


def judged(journal, threat, goal=0):
    oracle = Oracle(Brightness(), journal, OutputReader(), 100)
    judge = Judge(threat, flat(95, 99), np.array([goal, goal]), oracle, journal)
    oracle.ask = partial(oracle.ask, on_answers=judge.consider)
    return oracle, judge


def test_the_judge_keeps_the_first_success_inside_the_bound(journal):
    oracle, judge = judged(journal, Threat(eps=8 / 255))
    ask(oracle, 104, 100)
    ask(oracle, 101, owner=NOBODY)
    assert not judge.successes and judge.tried.tolist() == [True, False]
    ask(oracle, 103, 102)
    ask(oracle, 104, owner=1)  # free, but new to this owner
    assert judge.levels.tolist() == [8, 5] and (judge.example(0) == 103).all()


def test_the_judge_keeps_the_closest_when_minimising(journal):
    oracle, judge = judged(journal, Threat(eps=None, minimise=True))
    for level in (200, 102, 150):
        ask(oracle, level)
    assert (judge.levels[0], judge.successes[0].own_queries) == (7, 1)


@pytest.mark.parametrize(("label", "error"), [(ABSTAINED, False), (TIED, False), (INVALID, True)])
def test_no_answer_is_no_success(journal, label, error):
    _, judge = judged(journal, Threat())
    judge.consider(flat(96), np.array([0]), Answers(np.array([label])), "search")
    assert not judge.successes and judge.errors[0] == error


@pytest.mark.parametrize("fault", [KeyboardInterrupt, sqlite3.OperationalError])
def test_memory_does_not_run_ahead_of_a_rollback(journal, fault):
    oracle, judge = judged(journal, Threat())

    def judge_then_fail(*seen):
        judge.consider(*seen)
        raise fault

    with pytest.raises(fault):
        ask(oracle, 102, on_answers=judge_then_fail)
    assert not judge.successes and not judge.tried.any() and np.isinf(judge.levels).all()
    assert not len(oracle.recall(flat(102))[0]) and journal.stages()["search"] == (1, 0, 0)
    with pytest.raises(fault), journal.transaction():
        oracle.ledger.reserve(np.array([0]), "search")
        raise fault
    assert (oracle.total, oracle.charges[0]) == (1, 1)
    ask(oracle, 103, 102)
    assert ask(oracle, 102).scores[0, 1] < ask(oracle, 103).scores[0, 1] and judge.levels[0] == 8


@pytest.mark.parametrize("most_recent", [2, 100])
def test_discarding_returns_to_what_was_trusted_and_keeps_the_charge(journal, monkeypatch, most_recent):
    monkeypatch.setattr(journal_module, "MOST_RECENT", most_recent)
    oracle, judge = judged(journal, Threat(eps=None, minimise=True))
    ask(oracle, 200)
    journal.note("curve:loss", {"0": 1})
    journal.trust()
    ask(oracle, 150, 120)
    ask(oracle, 130, owner=1)
    journal.note("curve:loss", {"0": 2, "1": 3})
    journal.discard(own_stages=())
    assert judge.levels.tolist() == [105, np.inf] and (judge.example(0) == 200).all()
    assert judge.tried.tolist() == [True, False] and journal.notes("curve:loss") == {"0": 1}
    assert (oracle.ledger.by_stage, +oracle.charges) == ({"search": 1, "discarded": 3}, {0: 1})
    assert ask(oracle, 90, 200, 150).labels.tolist() == [0, 1, 1] and oracle.total == 6


def test_the_judge_takes_only_the_target_and_only_inside_the_mask(journal):
    mask = np.array([[True, True], [True, False]])
    oracle, judge = judged(journal, Threat(targeted=True, mask=mask), goal=1)
    ask(oracle, 101)
    inside = np.where(mask, flat(99, 101), flat(95))
    oracle.ask(inside[:1], np.array([0]), "search")
    assert not judge.successes
    oracle.ask(inside[1:], np.array([0]), "search")
    assert list(judge.successes) == [0]
