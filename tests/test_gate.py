"""The gate's decision, from results that are made up."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_runs import made_up_run

import feint
from feint.runs.forecast import Trend
from feint.runs.gate import decide, gate_record, thoroughness


def run(path, held=80, early=20, late=0, effort=200, others=(), **sections):
    """Images that held after `effort` queries, that broke at once, and that broke at the end."""
    statuses = ["held"] * held + ["broken"] * (early + late) + list(others)
    rows = {index: {"queries": effort + 1} for index in range(held)}
    for index in range(early + late):
        rows[held + index] = dict.fromkeys(("queries", "queries_to_break"), 2 if index < early else effort)
    queries = dict.fromkeys(("budget", "total"), (effort + 1) * len(statuses)) | sections.pop("queries", {})
    return made_up_run(path, statuses, rows=rows, queries=queries, **sections)


def outcomes(result, threshold):
    return [decide(result, threshold, mode).outcome for mode in ("worst", "stated")]


def test_a_flat_curve_well_above_the_threshold_passes(tmp_path):
    result = run(tmp_path)
    assert outcomes(result, 0.6) == ["passed", "passed"]
    assert outcomes(result, 0.81) == outcomes(result, float("nan")) == ["failed", "failed"]
    assert decide(result, 0.8, "stated").outcome == "passed"
    assert decide(result, 0.81).reason == "Robust accuracy is 80%, below 81%."


def test_a_falling_curve_is_inconclusive_and_names_a_budget(tmp_path):
    result = run(tmp_path, early=0, late=20)
    gate, (low, high) = gate_record(result, 0.6), thoroughness(result).forecast
    assert outcomes(result, 0.6) == ["inconclusive", "passed"] and low < 0.6 and low < high < 0.8
    assert (
        gate["settling_budget"] > result.queries["budget"] and f"--budget {gate['settling_budget']}" in gate["reason"]
    )


@pytest.mark.parametrize("bound", [{}, {"eps": None, "bound": "min"}])
def test_a_starved_audit_passes_only_as_stated(tmp_path, bound):
    result = run(tmp_path, effort=2, threat=bound)
    assert thoroughness(result).starved and thoroughness(result).forecast is None
    assert outcomes(result, 0.1) == ["inconclusive", "passed"]
    assert gate_record(result, 0.1)["settling_budget"] == 20_000


def test_a_search_for_the_closest_examples_is_starved_though_every_image_broke(tmp_path):
    assert thoroughness(run(tmp_path / "a", held=0, threat={"eps": None, "bound": "min"})).starved
    assert not thoroughness(run(tmp_path / "b", held=0)).starved


def test_queries_spent_on_a_few_images_or_on_the_pool_do_not_count_for_the_rest(tmp_path):
    result = run(tmp_path, effort=1, queries={"budget": 50_000, "total": 50_000})
    result.data["images"][0]["queries"] = 40_000
    gate = gate_record(result, 0.1)
    assert (gate["outcome"], gate["settling_budget"]) == ("inconclusive", None) and "--attack" in gate["reason"]


@pytest.mark.parametrize(
    "flaw",
    [
        {"others": ["untried"]},
        {"others": ["error"]},
        {"stopped": "time"},
        {"stopped": "interrupt", "complete": False},
        {"stopped": "model", "complete": False},
        {"model": {"recognised": False}},
    ],
)
def test_an_unfinished_audit_can_fail_but_never_pass(tmp_path, flaw):
    result = run(tmp_path, **flaw)
    assert outcomes(result, 0.1) == ["inconclusive", "inconclusive"]
    assert outcomes(result, 0.9) == ["failed", "failed"]


def test_untried_images_are_not_held_against_the_model(tmp_path):
    assert outcomes(run(tmp_path, held=0, others=["untried"] * 80), 0.7) == ["inconclusive", "inconclusive"]


@pytest.mark.parametrize("status", ["skipped", "misclassified"])
def test_nothing_attacked_is_no_pass(tmp_path, status):
    assert outcomes(made_up_run(tmp_path, [status]), 0) == ["inconclusive", "inconclusive"]


def test_the_stated_attacker_must_have_had_the_budget(tmp_path):
    result = run(tmp_path, queries={"by_stage": {"discarded": 10_000}})
    assert decide(result, 0.5, "stated").outcome == "inconclusive"


def test_the_white_box_figure_is_judged_unless_the_attacker_is_stated(tmp_path):
    result = run(tmp_path, held=40, others=["white-box"] * 40, reference=True)
    assert outcomes(result, 0.5) == ["failed", "passed"] and "white-box" in decide(result, 0.5).reason
    assert decide(result, 0.3).outcome == "passed"
    result.data["white_box"]["complete"] = False
    assert outcomes(result, 0.3) == ["inconclusive", "passed"]


@pytest.mark.parametrize(("masked", "outcome"), [(False, "passed"), (True, "inconclusive")])
def test_a_falling_curve_stops_at_the_reference_unless_gradients_are_masked(tmp_path, masked, outcome):
    result = run(tmp_path, held=60, early=0, late=40, reference=True)
    for row in result.broken:
        row["white_box_file"] = None if masked else row["file"]
    assert decide(result, 0.5).outcome == outcome


@given(st.integers(0, 500), st.integers(0, 500), st.floats(1, 1e5), st.floats(1, 100))
def test_the_forecast_is_a_range_that_only_falls(held, late, effort, factor):
    trend = Trend(held, late, effort)
    low, high = trend.range_after(factor)
    assert 0 <= trend.range_after(2 * factor)[0] <= low <= high <= held
    assert Trend(held, late + 1, effort).range_after(factor)[0] <= low


def test_a_mistyped_decision_is_refused(tmp_path):
    data = made_up_run(tmp_path, ["held"], fail_under=0.5).data
    data["gate"]["outcome"] = "<b>passed"
    (tmp_path / "result.json").write_text(json.dumps(data))
    with pytest.raises(feint.InputError, match=r"damaged.*gate\.outcome"):
        feint.Result.load(tmp_path)
