"""What the report says about each kind of run."""

import base64
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_runs import made_up_run
from PIL import Image

from feint import InputError
from feint.report import write_report, write_run_reports
from feint.report.breakdown import by_class, stages, turns
from feint.report.cautions import cautions
from feint.report.charts import Series, line_chart, round_ticks
from feint.report.comparison import obstacles
from feint.report.plots import accuracy_curve, outcome_charts, success_curve, training_charts
from feint.report.text import percent
from feint.report.verdict import figures, verdict
from feint.runs.summary import summarise

MIXED = ["broken"] * 5 + ["held"] * 2 + ["misclassified"]
UNBOUNDED = {"norm": "l2", "eps": None, "bound": "min"}


def page_of(result, **options):
    write_run_reports(result, **options)
    return result.report.read_text()


@pytest.mark.parametrize(
    ("statuses", "sections", "words", "headline"),
    [
        (MIXED, {}, "5 of 7 attacked images were broken within L∞ 8/255, for 800 queries, by", "Robust accuracy"),
        (MIXED, {"threat": {"eps": 0.3, "bound": "0.3"}}, "within L∞ 0.3 (76/255),", "Robust accuracy"),
        (MIXED, {"threat": {"target": "next"}}, "were turned into the next class", "Targeted robust accuracy"),
        (MIXED, {"threat": UNBOUNDED}, "at a median L2 distance of 0.0235,", "Median L2 distance"),
        (["broken", "held", "held"], {"threat": UNBOUNDED}, "was broken at any distance", "Median L2 distance"),
        (MIXED[:7], {"data": {"labelled": False}}, "were flipped", "Stability"),
        (MIXED, {"threat": {"mask_share": 0.25}}, "could change 25.0% of the pixels", "Robust accuracy"),
        (MIXED, {"threat": {"access": "label"}}, "saw only the top class", "Robust accuracy"),
        (MIXED, {"attacker": {"pool": 600}}, "had a pool of 600 unlabelled images", "Robust accuracy"),
        ([*MIXED, "untried"], {}, "Incomplete audit: 5 of 8", "Robust accuracy"),
        (["held"] * 3, {}, "0 of 3 attacked images", "Robust accuracy"),
        (["misclassified"] * 2, {}, "no image was attacked, since the model got 2 images wrong", "Robust accuracy"),
        (["skipped"], {}, "the target is the label for 1 image", "Robust accuracy"),
    ],
)
def test_one_verdict_reaches_the_page_and_the_markdown(tmp_path, statuses, sections, words, headline):
    result = made_up_run(tmp_path, statuses, shape=(1, 5, 9), **sections)
    assert words in str(verdict(result))
    assert figures(result)[0].name == headline
    for written in (page_of(result), (tmp_path / "summary.md").read_text()):
        assert all(half in written for half in verdict(result))
        assert "upper bound" in written
        assert all(caution.finding in written for caution in cautions(result))


def test_figures_have_their_intervals(tmp_path):
    robust, clean, success = figures(made_up_run(tmp_path, ["broken"] * 81 + ["held"] * 182))
    assert success[1:3] == ("30.8%", "25.5% to 36.6%")  # Newcombe's worked example of Wilson's interval
    assert (robust.value, clean.value) == ("69.2%", "100%")


def test_without_labels_no_accuracy_is_claimed(tmp_path):
    result = made_up_run(tmp_path, MIXED[:7], data={"labelled": False})
    assert [figure.name for figure in figures(result)] == ["Stability", "Flip rate"]
    assert summarise(result.images, labelled=False)["clean_accuracy"] is None
    assert "accuracy" not in page_of(result).lower()


def test_conditional_success_counts_only_images_that_fooled_the_surrogates(tmp_path):
    fooled = [True, True, True, False, None, True, False, None]
    result = made_up_run(tmp_path, MIXED, rows={i: {"fooled_surrogates": flag} for i, flag in enumerate(fooled)})
    assert result.summary["conditional_success_rate"] == 0.75
    assert figures(result)[-1][:2] == ("Conditional success", "75.0%")
    assert "conditional_success_rate" not in made_up_run(tmp_path, MIXED).summary


def test_rounding_hides_neither_one_failure_nor_one_success():
    assert [percent(share) for share in (0, 1e-4, 0.5, 0.9999, 1)] == ["0%", "<0.1%", "50.0%", ">99.9%", "100%"]


LARGE = ["broken"] * 60 + ["held"] * 60


@pytest.mark.parametrize(
    ("statuses", "changes", "codes"),
    [
        (LARGE, {}, []),
        (MIXED, {}, ["few-images"]),
        (LARGE, {"rows": {index: {"total_at_break": 11_000} for index in range(5)}}, ["still-rising"]),
        (["broken"] * 120, {"rows": {index: {"total_at_break": 11_000} for index in range(5)}}, []),
        (LARGE, {"model": {"flat_share": 0.6}}, ["flat-scores"]),
        (LARGE, {"model": {"flat_share": 0.6}, "threat": {"access": "label"}}, []),
        (LARGE, {"rows": {index: {"confidence": 1.0} for index in range(60)}}, ["flat-scores"]),
        (LARGE, {"model": {"random": True}}, ["random-model"]),
        ([*LARGE, "error", "untried"], {}, ["untried", "errors"]),
        (LARGE, {"stopped": "time"}, ["stopped"]),
        (LARGE, {"stopped": "done", "queries": {"budget": 50_000}}, ["unspent"]),
        (LARGE, {"attacker": {"unavailable": ["resnet18"]}}, ["unavailable"]),
        (["held"] * 120, {}, ["nothing-broken"]),
        (["misclassified"] * 3, {}, ["nothing-attacked"]),
    ],
)
def test_each_warning_is_given_when_it_applies(tmp_path, statuses, changes, codes):
    assert [caution.code for caution in cautions(made_up_run(tmp_path, statuses, **changes))] == codes


def test_curves_end_at_the_headline_figures(tmp_path):
    result = made_up_run(tmp_path, MIXED)
    assert success_curve(result) == [(20 * count, count / 7) for count in range(6)] + [(800, result.success_rate)]
    levels = [(round(255 * distance), 8 * share) for distance, share in accuracy_curve(result)]
    assert levels == [(0, 7), (2, 5), (4, 4), (6, 3), (8, 2), (8, 8 * result.robust_accuracy)]


def test_distance_is_charted_only_where_it_varies(tmp_path):
    assert len(outcome_charts({"": made_up_run(tmp_path, MIXED)})) == 2
    at_the_bound = {index: {"distance": 8 / 255} for index in range(5)}
    assert len(outcome_charts({"": made_up_run(tmp_path, MIXED, rows=at_the_bound)})) == 1


def test_breakdowns(tmp_path):
    rows = {0: {"stage": "transfer", "answer": 2}, 4: {"answer": 2}}
    result = made_up_run(tmp_path, MIXED, rows=rows, queries={"by_stage": {"clean": 8, "transfer": 7, "search": 785}})
    assert stages(result) == [("clean", 8, 0), ("transfer", 7, 1), ("search", 785, 4)]
    assert [(one.label, one.summary["robust_accuracy"]) for one in by_class(result)][:2] == [(0, 0), (3, 0)]
    assert turns(result).commonest[0] == ((0, 2), 2)


def test_training_curves_survive_missing_and_diverged_values(tmp_path):
    points = [{"step": step, "queries": 9, "loss": loss} for step, loss in enumerate([2.0, float("nan"), -1.0])]
    curves = {"generator": points, "round": [{"step": 0, "queries": 5, "agreement": 0.5, "note": "x"}], "empty": []}
    surrogates = [{"name": "tiny-net", "accuracy": 0.875, "agreement": None}]
    result = made_up_run(tmp_path, MIXED, curves=curves, surrogates=surrogates)
    loss, agreement = training_charts(result)
    assert (loss.title, loss.x_title, loss.lines[0].path.count("L")) == ("Loss", "Step", 1)
    assert (agreement.y_ticks[-1].text, agreement.lines[0].end) == ("100%", (100, 50))
    assert re.search("tiny-net.*87.5%", page_of(result))


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.tuples(st.floats(0, 1e12), st.floats(-1e12, 1e12)), min_size=1, max_size=5), st.booleans())
def test_any_points_lie_within_a_few_distinct_ticks(points, whole_x):
    chart = line_chart("", "", [Series("", points)], shares=False, whole_x=whole_x)
    assert all(0 <= float(place) <= 100 for place in re.split("[ML ]", chart.lines[0].path)[1:])
    assert 2 <= len(chart.x_ticks) <= 6
    assert 2 <= len(chart.y_ticks) <= 6


def test_ticks_are_round():
    assert round_ticks(0, 6000, whole=True) == [0, 1500, 3000, 4500, 6000]
    assert round_ticks(0, 2, whole=True) == [0, 1, 2]


def test_the_gallery_shows_the_original_the_change_and_the_example(tmp_path):
    result = made_up_run(tmp_path, ["broken"])
    [encoded] = re.findall(r'base64,([^"]+)', page_of(result))
    strip = np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))
    [example], [original], _, _ = result.arrays()
    assert (strip[:, :8] == original).all()
    assert (strip[:, 9:17] == np.where(example > original, 255, 0)).all()
    assert (strip[:, 18:] == example).all()


def test_no_images_leaves_them_out_of_every_file(tmp_path):
    result = made_up_run(tmp_path, MIXED)
    assert "base64" in page_of(result)
    assert "Pictures were left out" in page_of(result, pictures=False)
    assert all("base64" not in file.read_text() for file in tmp_path.glob("*.*"))


@pytest.mark.parametrize("shape", [(3, 64, 64), (3, 140, 200)])
def test_five_thousand_images_stay_under_ten_megabytes(tmp_path, shape):
    """Noise does not compress, and each quotation mark takes five bytes."""
    names = ['"' * 200] * 5000
    rows = {index: {"id": name} for index, name in enumerate(names)}
    result = made_up_run(
        tmp_path, ["broken"] * 5000, shape=shape, classes=5000, model={"class_names": names}, rows=rows
    )
    page = page_of(result)
    assert result.report.stat().st_size < 10_000_000
    assert f"{page.count('<img'):,} of the 5,000 images have pictures" in page
    assert f"Only {page.count('<li data-'):,} images are listed" in page
    assert len((tmp_path / "images.csv").read_text().splitlines()) == 5001


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"attack": {"name": "rays"}, "threat": {"access": "label"}}, None),
        ({"model": {"digest": "next"}}, None),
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
    assert (reason or "Robust accuracy is 25.0% in a/run and 25.0% in b/run.") in page


def test_runs_share_their_axes(tmp_path):
    short, long = made_up_run(tmp_path / "a", MIXED), made_up_run(tmp_path / "b", MIXED, queries={"total": 2000})
    assert [line.end[0] for line in outcome_charts({"a": short, "b": long})[0].lines] == [40, 100]


def test_a_report_never_replaces_another_kind_of_file(tmp_path):
    result = made_up_run(tmp_path, MIXED)
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report([result], tmp_path / "result.json")
