import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feint import Answers, InputError
from feint.answers import ABSTAINED, INVALID
from feint.threat import Threat


@pytest.mark.parametrize(
    ("eps", "levels"), [("8/255", 8), (8 / 255, 8), (np.float32(8 / 255), 8), ("0.3", 76), (0.031, 7)]
)
def test_a_linf_bound_allows_whole_levels(eps, levels):
    assert Threat.parse("linf", eps).radius == levels


@pytest.mark.parametrize(
    ("eps", "cause"),
    [
        ("8", "did you mean 8/255"),
        ("0.001", "one grey level"),
        ("-1", "one grey level"),
        ("1/0", "fraction"),
        ("nan", "fraction"),
    ],
)
def test_a_senseless_bound_is_refused(eps, cause):
    with pytest.raises(InputError, match=cause):
        Threat.parse("linf", eps)


@given(st.sampled_from(["linf", "l2"]), st.floats(0.004, 0.99), st.floats(0.1, 900), st.booleans(), st.integers(0, 999))
def test_snapped_points_are_allowed_and_stay_put(norm, eps, spread, masked, seed):
    rng = np.random.default_rng(seed)
    originals = rng.choice(np.uint8([0, 3, 128, 255]), (4, 3, 5, 6))
    threat = Threat(norm, eps, mask=rng.random((5, 6)) < 0.5 if masked else None)
    examples = threat.snap(originals, originals + rng.normal(0, spread, originals.shape))
    change = (examples / 255 - originals / 255).reshape(4, -1)
    assert (np.linalg.norm(change, np.inf if norm == "linf" else 2, axis=1) <= eps + 1e-6).all()
    assert threat.allows(originals, examples).all()
    assert np.array_equal(threat.snap(originals, examples.astype(np.float32)), examples)


def test_rounding_under_l2_keeps_most_of_the_bound():
    originals, threat = np.full((1, 3, 32, 32), 128, np.uint8), Threat("l2", 0.5)
    points = originals + np.random.default_rng(0).normal(0, 30, originals.shape)
    assert 0.99 * 127.5 < threat.levels_between(originals, threat.snap(originals, points))[0] <= 127.5


def test_a_change_outside_the_mask_is_not_allowed():
    originals, mask = np.zeros((2, 1, 1, 2), np.uint8), np.array([[True, False]])
    assert Threat(mask=mask).allows(originals, np.uint8([[[[1, 0]]], [[[0, 1]]]])).tolist() == [True, False]


def test_abstaining_or_invalid_answers_meet_no_goal():
    answers = Answers(np.array([0, 1, ABSTAINED, INVALID]))
    assert answers.meet(0, targeted=False).tolist() == [False, True, False, False]
    assert answers.meet(1, targeted=True).tolist() == [False, True, False, False]


def test_margins_are_infinite_where_scores_do_not_tell():
    answers = Answers(np.array([0, 0, 0]), np.float32([[-1, -3, -2], [0, -np.inf, -np.inf], [-1, np.nan, -2]]))
    assert answers.margins(0, targeted=False).tolist() == [1, np.inf, 1]
    assert answers.margins(1, targeted=True).tolist() == [2, np.inf, np.inf]
