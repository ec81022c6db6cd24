"""Whether one run is really better than another."""

import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_runs import made_up_run
from scipy import stats

from feint.cli import app
from feint.report import write_report
from feint.report.changes import Changes
from feint.report.comparison import against_baseline, contrasts, obstacles
from feint.report.inference import median_interval, paired_interval, sign_test
from feint.report.plots import outcome_charts

MIXED = ["broken"] * 5 + ["held"] * 2 + ["misclassified"]
NEW_MODEL = {"model": {"digest": "next"}}


def statuses(**counts):
    return [status.replace("_", "-") for status, count in counts.items() for _ in range(count)]


@settings(max_examples=30)
@given(st.integers(0, 30), st.integers(0, 30), st.integers(0, 200))
def test_the_paired_test_is_exact_and_its_interval_agrees_with_it(gained, lost, same):
    if pairs := gained + lost + same:
        p_value, (low, high) = sign_test(gained, lost), paired_interval(gained, lost, pairs)
        assert p_value == pytest.approx(stats.binomtest(gained, gained + lost).pvalue if gained + lost else 1)
        assert -1 <= low <= (gained - lost) / pairs <= high <= 1
        assert (low > 0 or high < 0) == (p_value <= 0.05)


@pytest.mark.parametrize(("gained", "lost", "pairs"), [(7, 2, 67), (1, 40, 150), (12, 0, 12), (300, 280, 50_000)])
def test_the_paired_interval_is_the_melded_one(gained, lost, pairs):
    rng, changed = np.random.default_rng(0), gained + lost
    lean = 2 * rng.beta(gained, lost + 1, 200_000) - 1
    shares = [rng.beta(changed + more, max(pairs - changed + 1 - more, 1e-9), 200_000) for more in (0, 1)]
    expected = min(np.quantile(share * lean, 0.025) for share in shares)
    assert paired_interval(gained, lost, pairs)[0] == pytest.approx(expected, rel=0.03)


def test_the_paired_interval_covers_the_true_difference():
    pairs = 12
    limits = {(up, down): paired_interval(up, down, pairs) for up in range(13) for down in range(13 - up)}
    for gain, loss in [(0.05, 0.05), (0.3, 0.02), (0.1, 0.4), (0.45, 0.45), (0.9, 0.01)]:
        chance = stats.multinomial(pairs, [gain, loss, 1 - gain - loss]).pmf
        covering = [[*cell, pairs - sum(cell)] for cell, (low, high) in limits.items() if low <= gain - loss <= high]
        assert 0.95 <= chance(covering).sum() < 1


@pytest.mark.parametrize("count", [6, 7, 20, 101, 5000])
def test_a_median_gets_the_narrowest_ranks_that_cover_it(count):
    low, high = median_interval(np.random.default_rng(0).permutation(count).tolist())
    assert low + high == count - 1
    assert stats.binom.cdf(low, count, 0.5) <= 0.025 < stats.binom.cdf(low + 1, count, 0.5)
    assert median_interval([1, 2, 3, 4, 5]) is None


OLD = statuses(held=60, broken=40)


@pytest.mark.parametrize(
    ("old", "new", "changes", "outcome", "words"),
    [
        (OLD, statuses(held=45, broken=55), {}, "failed", "from 60.0% to 45.0% (−15.0 points"),
        (OLD, statuses(misclassified=15, held=45, broken=40), {}, "failed", "less robust"),
        (OLD, statuses(held=57, broken=43), {}, "passed", "not significantly less robust"),
        (OLD, statuses(held=80, broken=20), {}, "passed", "more robust"),
        (OLD, statuses(held=99, untried=1), {}, "inconclusive", "This audit is incomplete"),
        (statuses(held=99, error=1), OLD, {}, "inconclusive", "baseline’s audit is incomplete"),
        (OLD, OLD, {"stopped": "time"}, "inconclusive", "incomplete"),
        (OLD, OLD, {"rows": {index: {"queries": 2} for index in range(100)}}, "inconclusive", "starved"),
        (OLD, OLD, {"gate": {"outcome": "inconclusive", "passed": False}}, "inconclusive", "at its gate"),
        (OLD, OLD, {"reference": True, "white_box": {"complete": False}}, "inconclusive", "unfinished white-box"),
        (OLD, OLD, {"data": {"digest": "other"}}, "inconclusive", "different images"),
        (OLD, OLD, {"queries": {"budget": 99_000}}, "inconclusive", "differ in the budget"),
        (OLD, OLD, {"run": {"seed": 8}}, "passed", "p = 1"),
        (statuses(held=5), statuses(held=5), {}, "inconclusive", "audit more images"),
        (statuses(held=5, broken=3), statuses(broken=8), {}, "inconclusive", "audit more images"),
        # Gradients show a loss that queries miss, and the reverse; one reference alone is no fair measure.
        (statuses(held=99, white_box=1), statuses(held=50, white_box=50), {}, "failed", "white-box robust accuracy"),
        (statuses(white_box=99), statuses(white_box=50, broken=49), {}, "failed", "black-box robust accuracy"),
        (statuses(white_box=99), statuses(held=60, white_box=9, misclassified=30), {}, "passed", "more robust"),
        (statuses(held=99), statuses(white_box=99), {}, "inconclusive", "only this audit has a white-box figure"),
    ],
)
def test_the_baseline_gate(tmp_path, old, new, changes, outcome, words):
    baseline, result = made_up_run(tmp_path / "old", old), made_up_run(tmp_path / "new", new, **NEW_MODEL)
    for key, value in changes.items():
        if key == "rows":
            result.data["images"] = [row | value[at] for at, row in enumerate(result.images)]
        else:
            result.data[key] = (result.data.get(key) or {}) | value if isinstance(value, dict) else value
    decision = against_baseline(result, baseline)
    assert decision.outcome == outcome
    assert words in decision.reason


def test_without_a_bound_distances_are_compared_image_by_image(tmp_path):
    def run(name, extra):
        rows = {index: {"distance": (5 + index + extra) / 255, "queries": 100} for index in range(20)}
        threat = {"eps": None, "bound": "min"}
        return made_up_run(tmp_path / name, ["broken"] * 20, rows=rows, threat=threat, model={"digest": name})

    old, new = run("old", 0), run("new", -2)
    assert against_baseline(new, old).outcome == "failed"
    assert "(−2/255, 95% interval −2/255 to −2/255, p < 0.001)" in against_baseline(new, old).reason
    assert against_baseline(old, new).outcome == "passed"
    assert [kind.key for kind in Changes({"old": old, "new": new}).counts()] == ["closer"]


def test_clean_mistakes_are_told_from_robustness_on_the_terminal_too(tmp_path):
    made_up_run(tmp_path / "old", statuses(misclassified=20, held=40, broken=40))
    made_up_run(tmp_path / "new", statuses(held=60, broken=40), **NEW_MODEL)
    runs = [str(tmp_path / name) for name in ("old", "new")]
    printed = CliRunner().invoke(app, ["report", *runs, "--out", str(tmp_path / "both.html")]).stdout
    said = " ".join(printed.split())
    assert said.startswith("“new” is more robust than “old”. It makes fewer clean mistakes.")
    assert "Clean accuracy went from 80.0% to 100%. Where both are right, robustness did not really change." in said


def test_two_attacks_on_one_model_say_nothing_of_its_versions(tmp_path):
    first = made_up_run(tmp_path / "a", OLD)
    second = made_up_run(tmp_path / "b", statuses(held=30, broken=70), attack={"name": "auto"})
    assert contrasts([first, second])[0].sentence == "The attack in “b” is stronger than in “a”."


def test_every_image_that_differs_is_listed(tmp_path):
    kinds = ["held", "white-box", "broken", "misclassified"]
    old = made_up_run(tmp_path / "old", [before for before in kinds for _ in kinds])
    new = made_up_run(tmp_path / "new", kinds * 4, **NEW_MODEL)
    new.data["images"][15]["clean_answer"] = old.images[15]["clean_answer"]
    changes = Changes({"old": old, "new": new, "again": old})
    assert list(changes.counts().values()) == [[1, 0]] * 12
    assert [kind.direction for kind in changes.counts()] == [-1] * 6 + [1] * 6
    assert write_report([old, new, old], tmp_path / "all.html").read_text().count("<li data-image") == 12


def test_a_comparison_of_thousands_stays_under_ten_megabytes(tmp_path):
    old, new = (made_up_run(tmp_path / one, [one] * 3000, shape=(3, 64, 64)) for one in ("held", "broken"))
    page = write_report([old, new], tmp_path / "both.html")
    assert page.stat().st_size < 10_000_000
    assert page.read_text().count("<li data-image") == 3000


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"attack": {"name": "rays"}, "threat": {"access": "label"}}, None),
        ({"model": {"digest": "next"}}, None),
        ({"model": {"digest": "next"}, "attacker": {"pretrained": ["its parent"]}}, None),
        ({"threat": {"bound": str(8 / 255)}}, None),
        ({"data": {"digest": "other"}}, "different images"),
        ({"threat": {"eps": 4 / 255}}, "different bounds"),
        ({"threat": {"norm": "l2"}}, "different norms"),
        ({"threat": {"target": "next"}}, "different targets"),
        ({"threat": {"mask_share": 0.5}}, "different masks"),
        ({"model": {"digest": "next"}, "queries": {"budget": 9000}}, "model and budget"),
        ({"complete": False}, "ran to the end"),
    ],
)
def test_a_comparison_says_when_it_is_unfair(tmp_path, changes, reason):
    runs = [made_up_run(tmp_path / "a/run", MIXED), made_up_run(tmp_path / "b/run", MIXED, **changes)]
    page = write_report(runs, tmp_path / "both.html").read_text()
    assert len(obstacles(runs)) == bool(reason)
    assert ("not comparable" in page) == bool(reason)
    assert (reason or "“b/run” differs from “a/run” by no more than chance.") in page


def test_runs_share_their_axes(tmp_path):
    short, long = made_up_run(tmp_path / "a", MIXED), made_up_run(tmp_path / "b", MIXED, queries={"total": 2000})
    assert [line.end[0] for line in outcome_charts({"a": short, "b": long})[0].lines] == [40, 100]
