"""What the report says about each kind of run."""

import base64
import html
import inspect
import io
import json
import re
import tarfile
from contextlib import nullcontext, suppress
from pathlib import Path

import click
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_runs import made_up_run, toy_audit
from markdown_it import MarkdownIt
from PIL import Image
from toys import Toy

import feint
from feint import InputError
from feint.auditing.call import written_call
from feint.cli.summary import finish_audit
from feint.report import write_report, write_run_reports
from feint.report.advice import next_steps
from feint.report.breakdown import by_class, confusions, stages
from feint.report.cautions import cautions
from feint.report.charts import Axis, Series, line_chart, round_ticks
from feint.report.figures import attack_figures, caveat, headline_figures
from feint.report.opening import Opening
from feint.report.pictures import data_uri
from feint.report.plots import accuracy_curve, outcome_charts, success_curve, training_charts
from feint.report.provenance import command
from feint.report.terms import STAGES
from feint.report.text import images_in, percent
from feint.report.verdict import verdict
from feint.runs.summary import summarise

MIXED = ["broken"] * 5 + ["held"] * 2 + ["misclassified"]
UNBOUNDED = {"norm": "l2", "eps": None, "bound": "min"}
WEAK = ["broken"] * 4 + ["white-box"] * 12 + ["held"] * 4
PASSED = {"fail_under": 0, "mode": "worst", "outcome": "passed", "passed": True, "reason": "", "settling_budget": None}
STARVED = {index: {"queries": 3} for index in range(200)}


def text_of(page):
    return html.unescape(re.sub("<[^>]*>", "", re.sub(r"(?s)<(style|script)>.*?</\1>", "", page)))


def everywhere(result, capsys):
    """The words of the page, the notebook's view, the Markdown and the terminal."""
    write_run_reports(result)
    with suppress(click.exceptions.Exit):
        finish_audit(result, as_json=False)
    markdown = MarkdownIt().enable("table").render((result.path / "summary.md").read_text())
    pages = [result.report.read_text(), (result.path / "preview.html").read_text(), markdown]
    return [" ".join(text.split()) for text in (*map(text_of, pages), capsys.readouterr().out)]


def page_of(result, **options):
    write_run_reports(result, **options)
    return result.report.read_text()


@pytest.mark.parametrize(
    ("statuses", "sections", "words"),
    [
        (WEAK, {"threat": {"eps": 4 / 255}}, "A change too small to see fooled the model on 4 images in 5."),
        (WEAK, {}, "queries broke 4 and the white-box attack 12 more, within L∞ 8/255."),
        (["white-box"] * 3, {}, "A faint change fooled the model on every image."),
        (MIXED, {}, "A faint change fooled the model on at least 5 of 7 images."),
        (MIXED, {"threat": {"eps": 0.3, "bound": "0.3"}}, "A visible change fooled"),
        (MIXED, {"threat": {"eps": 0.3, "bound": "0.3"}}, "within L∞ 0.3 (76/255)."),
        (MIXED, {"threat": {"target": "next"}}, "made the model answer the next class on"),
        (MIXED, {"threat": UNBOUNDED}, "(L2 0.0235) fooled the model on half of the images."),
        (WEAK, {"threat": UNBOUNDED}, "queries broke 4, and the white-box attack came closer on 12."),
        (["broken", "held", "held"], {"threat": UNBOUNDED}, "Changes of any size fooled the model on at least 1 of 3"),
        (MIXED[:7], {"data": {"labelled": False}}, "altered the model’s answer"),
        (MIXED, {"threat": {"mask_share": 0.25}}, "could change 25.0% of the pixels"),
        (MIXED, {"threat": {"access": "label"}}, "saw only the top class"),
        (MIXED, {"attacker": {"pool": 600}}, "had a pool of 600 unlabelled images"),
        ([*MIXED, "untried"], {}, "Incomplete audit: a faint change"),
        (MIXED, {"stopped": "time"}, "Incomplete audit: a faint change"),
        (["held"] * 3, {"rows": STARVED}, "Starved audit: nothing has fooled the model yet"),
        (["broken"] * 3, {"rows": STARVED, "threat": UNBOUNDED}, "Starved audit: a change too small to see"),
        (["held"] * 3, {}, "No attack fooled the model on any of 3 images."),
        (["misclassified"] * 2, {}, "no image was attacked. The model got 2 images wrong"),
        (["skipped", "broken"], {}, "Of the 1 image under attack, queries broke 1"),
        (["skipped"], {}, "The target is the label for 1 image"),
    ],
)
def test_one_answer_opens_the_page_the_notebook_the_markdown_and_the_terminal(
    tmp_path, capsys, statuses, sections, words
):
    result = made_up_run(tmp_path, statuses, shape=(1, 5, 9), **sections)
    opening = Opening.of(result)
    assert words in str(opening.verdict)
    for written in everywhere(result, capsys):
        sentences = [*opening.verdict, *opening.effort, opening.caveat]
        sentences += [item.finding for item in opening.cautions + opening.next_steps]
        assert [sentence for sentence in sentences if sentence not in written] == []


@pytest.mark.parametrize(
    ("statuses", "title"), [(WEAK, "Gate failed"), (["held"] * 99, "Gate passed"), (["untried"], "Gate inconclusive")]
)
def test_the_gate_comes_first_and_sets_the_exit_status(tmp_path, capsys, statuses, title):
    result = made_up_run(tmp_path, statuses, fail_under=0.5)
    gate, sentence = result.data["gate"], verdict(result).sentence
    for written in everywhere(result, capsys):
        assert written.index(title) < written.index(gate["reason"]) < written.index(sentence)
    with nullcontext() if gate["passed"] else pytest.raises(click.exceptions.Exit):
        finish_audit(result, as_json=True)
    out, error = capsys.readouterr()
    assert json.loads(out)["gate"] == gate
    assert (gate["reason"] in error) != gate["passed"]


def test_a_failed_baseline_fails_an_audit_whose_gate_passed(tmp_path, capsys):
    baseline = {"path": "old run", "outcome": "failed", "passed": False, "reason": "It is worse."}
    result = made_up_run(tmp_path, ["held"] * 99, fail_under=0.5, baseline=baseline)
    assert all("Baseline gate failed" in written for written in everywhere(result, capsys))
    assert "feint report 'old run'" in text_of(result.report.read_text())
    with pytest.raises(click.exceptions.Exit):
        finish_audit(result, as_json=False)


def test_json_has_the_reference_the_thoroughness_and_the_advice(tmp_path, capsys):
    finish_audit(made_up_run(tmp_path, WEAK, queries={"declined": 3}), as_json=True)
    printed = json.loads(capsys.readouterr().out)
    assert (printed["white_box"]["robust_accuracy"], printed["gate"], printed["queries"]["declined"]) == (0.2, None, 3)
    assert (printed["thoroughness"]["queries_per_image"], printed["thoroughness"]["starved"]) == (99, False)
    assert printed["next_steps"][0]["code"] == "adversarial-training"


@given(st.integers(1, 3000), st.integers(0, 3000), st.booleans())
def test_a_share_in_words_is_close_and_at_least_is_true(some, others, at_least):
    share, words = some / (some + others), images_in(some, some + others, at_least=at_least)
    if "every" in words:
        assert share > 0.96
        assert ("nearly" in words) == bool(others)
        return
    part, whole = (int(number.replace(",", "")) for number in re.findall(r"[\d,]+", words))
    assert abs(part / whole - share) <= (0.1 if at_least else 0.051)
    assert part / whole <= share or not at_least
    assert part / whole == share or words.startswith(("about", "at least"))


def test_the_white_box_figure_stands_beside_the_black_box_one_or_says_why_not(tmp_path, capsys):
    _, black, white = headline_figures(made_up_run(tmp_path, WEAK))
    assert (black.value, white.value) == ("80.0%", "20.0%")
    result = made_up_run(tmp_path, MIXED, white_box_absent="A server gives no gradients.")
    assert 'class="worst"' not in page_of(result)
    assert all("A server gives no gradients." in written for written in everywhere(result, capsys))


@pytest.mark.parametrize("threat", [{}, UNBOUNDED])
@pytest.mark.parametrize("status", ["untried", "error"])
def test_a_figure_with_images_missing_is_no_upper_bound(tmp_path, capsys, threat, status):
    assert "upper bound" in caveat(made_up_run(tmp_path, MIXED, threat=threat))
    result = made_up_run(tmp_path, [*MIXED, status, status], threat=threat)
    assert not any("upper bound" in written for written in everywhere(result, capsys))
    assert threat or "at most 40.0%" in caveat(result)
    assert threat or headline_figures(result)[1][2:4] == ("", "2 of 10 images held, and 2 had no result")


def test_the_white_box_figure_is_the_stored_one(tmp_path):
    """Its attack may have been through images that the queries never reached."""
    result = made_up_run(tmp_path, ["white-box", "untried"], white_box={"robust_accuracy": 0.5})
    assert headline_figures(result)[-1][1:4] == ("50.0%", "9.5% to 90.5%", "1 of 2 images held")


def test_figures_have_their_intervals(tmp_path):
    result = made_up_run(tmp_path, ["broken"] * 81 + ["held"] * 182)
    assert attack_figures(result)[0][1:3] == ("30.8%", "25.5% to 36.6%")  # Newcombe's worked example of Wilson's
    assert [figure.value for figure in headline_figures(result)] == ["100%", "69.2%", "–"]


def test_medians_have_their_intervals(tmp_path):
    rows = {index: {"distance": (index + 1) / 255} for index in range(20)}
    threat = {"eps": None, "bound": "min"}
    whole = made_up_run(tmp_path, ["broken"] * 20, rows=rows, threat=threat)
    assert headline_figures(whole)[1][1:3] == ("10.5/255", "6/255 to 15/255")
    partly = made_up_run(tmp_path, ["broken"] * 12 + ["held"] * 8, rows=rows, threat=threat)
    assert headline_figures(partly)[1].interval == "6/255 or more"


def test_without_labels_no_accuracy_is_claimed(tmp_path):
    result = made_up_run(tmp_path, MIXED[:7], data={"labelled": False})
    assert (headline_figures(result)[0].name, attack_figures(result)[0].name) == ("Stability, black box", "Flip rate")
    assert summarise(result.images, labelled=False)["clean_accuracy"] is None
    assert "accuracy" not in page_of(result).lower()


def test_conditional_success_counts_only_images_that_fooled_the_surrogates(tmp_path):
    fooled = [True, True, True, False, None, True, False, None]
    result = made_up_run(tmp_path, MIXED, rows={i: {"fooled_surrogates": flag} for i, flag in enumerate(fooled)})
    assert result.summary["conditional_success_rate"] == 0.75
    assert attack_figures(result)[1][:2] == ("Conditional success", "75.0%")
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
        (["held"] * 120, {"stopped": "time", "rows": STARVED}, ["stopped"]),
        (["held"] * 120, {"rows": STARVED}, ["starved"]),
        (LARGE, {"queries": {"declined": 40}}, ["declined"]),
        (LARGE, {"model": {"recognised": False}}, ["unrecognised"]),
        (LARGE, {"reference": True, "white_box": {"only_by_queries": 9}}, ["masked-gradients"]),
        (LARGE, {"reference": True, "white_box": {"complete": False}}, ["white-box-cut-short"]),
        (LARGE, {"stopped": "done", "queries": {"budget": 50_000}}, ["unspent"]),
        (LARGE, {"attacker": {"unavailable": ["resnet18"]}}, ["unavailable"]),
        (["held"] * 120, {}, ["nothing-broken"]),
        (["misclassified"] * 3, {}, ["nothing-attacked"]),
    ],
)
def test_each_warning_is_given_when_it_applies(tmp_path, statuses, changes, codes):
    assert [caution.code for caution in cautions(made_up_run(tmp_path, statuses, **changes))] == codes


@pytest.mark.parametrize("stopped", ["time", "interrupt", "model"])
def test_an_audit_that_was_cut_short_is_not_told_to_raise_its_budget(tmp_path, capsys, stopped):
    result = made_up_run(tmp_path, ["held", "untried"], stopped=stopped, rows=STARVED, queries={"total": 5})
    assert not any("--budget" in written for written in everywhere(result, capsys))


@pytest.mark.parametrize(
    ("statuses", "changes", "codes"),
    [
        (MIXED, {}, ["adversarial-training", "hide-scores"]),
        (WEAK, {}, ["adversarial-training", "weights-matter"]),
        (WEAK, {"attacker": {"resembles": "resnet18"}}, ["adversarial-training", "public-backbone"]),
        (["held"] * 9 + ["broken"], {"fail_under": 0.95}, ["adversarial-training"]),
        (WEAK, {"gate": PASSED}, ["keep-a-baseline", "weights-matter"]),
        (WEAK, {"gate": PASSED | {"mode": "stated"}}, ["adversarial-training", "weights-matter"]),
        (["held"] * 9, {}, ["get-a-reference"]),
        (["held"] * 9, {"reference": True}, ["keep-a-baseline"]),
        (["held"] * 9, {"reference": True, "rows": STARVED}, ["finish-the-audit"]),
        (["held"] * 9 + ["misclassified"], {"reference": True}, ["clean-mistakes"]),
        (MIXED, {"threat": UNBOUNDED}, ["choose-a-bound"]),
        (["misclassified"], {}, []),
    ],
)
def test_what_to_do_next_follows_from_what_was_found(tmp_path, statuses, changes, codes):
    assert [step.code for step in next_steps(made_up_run(tmp_path, statuses, **changes))] == codes


def test_what_auto_records_is_shown(tmp_path):
    result = made_up_run(
        tmp_path,
        MIXED,
        attack={"version": 2, "strategies": ["patterns", "guided"]},
        attacker={"resembles": "resnet18.a1_in1k"},
        surrogates=[{"name": "net", "weight": 0.75}],
        queries={"by_stage": {"fingerprint": 10, "my-own": 790}},
    )
    shown = text_of(page_of(result))
    expected = [
        "square, version 2",
        "patterns, guided",
        "behaves like a fine-tuned resnet18.a1_in1k",
        "75.0%",
        "my-own",
    ]
    assert [words for words in [*expected, STAGES["fingerprint"]] if words not in shown] == []


def test_curves_end_at_the_headline_figures(tmp_path):
    result = made_up_run(tmp_path, MIXED)
    assert success_curve(result) == [(20 * count, count / 7) for count in range(6)] + [(800, result.success_rate)]
    levels = [(round(255 * distance), 8 * share) for distance, share in accuracy_curve(result)]
    assert levels == [(0, 7), (2, 5), (4, 4), (6, 3), (8, 2), (8, 8 * result.robust_accuracy)]


def test_distance_is_charted_only_where_it_varies(tmp_path):
    assert len(outcome_charts({"": made_up_run(tmp_path, MIXED)})) == 2
    at_the_bound = {index: {"distance": 8 / 255} for index in range(5)}
    assert len(outcome_charts({"": made_up_run(tmp_path, MIXED, rows=at_the_bound)})) == 1


def test_a_chart_gives_exact_values_with_distances_as_eps_takes_them(tmp_path):
    _, chart = outcome_charts({"": made_up_run(tmp_path, [*MIXED[:4], "white-box", *MIXED[5:]])})
    assert [tick.text for tick in chart.x_ticks] == ["0", "2/255", "4/255", "6/255", "8/255"]
    assert chart.table[1][1:] == chart.readings[1][1:] == ("2/255", ["75.0% (6 of 8)", "62.5% (5 of 8)"])


def test_breakdowns(tmp_path):
    rows = {0: {"stage": "transfer", "answer": 2}, 4: {"answer": 2}}
    result = made_up_run(tmp_path, MIXED, rows=rows, queries={"by_stage": {"clean": 8, "transfer": 7, "search": 785}})
    assert [stage[:3] for stage in stages(result)] == [("clean", 8, 0), ("transfer", 7, 1), ("search", 785, 4)]
    classes = by_class(result)
    assert {(one.label, one.robust_accuracy) for one in classes.ranked[:2]} == {(0, 0), (3, 0)}
    assert confusions(result, classes).commonest[0] == ((0, 2), 2)


def test_a_class_of_one_image_or_of_untried_ones_is_not_called_weakest(tmp_path):
    labels = [0, 1, 1, 2, 2, 2]
    rows = {index: {"label": label, "clean_answer": label} for index, label in enumerate(labels)}
    result = made_up_run(tmp_path, ["broken", "untried", "untried", "broken", "held", "held"], rows=rows)
    assert [[one.label for one in part] for part in by_class(result)[:2]] == [[2, 1], [0]]
    assert [one.robust_accuracy for one in by_class(result).ranked] == [2 / 3, None]
    assert "So far the weakest class is “2”: 1 of 3 images failed." in page_of(result)


def test_with_many_classes_the_weakest_one_has_its_pairs(tmp_path):
    """Class 0 is the weakest, though its pairs are the rarest."""
    labels = [0, 0] + [label for label in range(1, 15) for _ in range(4)]
    rows = {index: {"label": label, "clean_answer": label, "answer": label + 1} for index, label in enumerate(labels)}
    result = made_up_run(tmp_path, ["broken"] * 2 + (["broken"] * 3 + ["held"]) * 14, classes=20, rows=rows)
    found = confusions(result, by_class(result))
    assert (found.sides, found.of_weakest) == ([], [((0, 1), 2)])
    assert re.search("What “0” turns into.*label=0&amp;answer=1", page_of(result), re.DOTALL)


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
    chart = line_chart("", Axis("", whole=whole_x), [Series("", sorted(points))], shares=False)
    assert all(0 <= float(place) <= 100 for place in re.split("[ML ]", chart.lines[0].path)[1:])
    assert 2 <= len(chart.x_ticks) <= 6
    assert 2 <= len(chart.y_ticks) <= 6


def test_ticks_are_round():
    assert round_ticks(0, 6000, whole=True) == [0, 1500, 3000, 4500, 6000]
    assert round_ticks(0, 2, whole=True) == [0, 1, 2]


@pytest.mark.parametrize("shape", [(3, 8, 8), (3, 224, 224), (1, 4, 1024), (3, 1, 1)])
def test_the_first_cards_have_the_exact_original_example_and_change(tmp_path, shape):
    result = made_up_run(tmp_path, ["broken"], shape=shape)
    encoded = re.findall(r'base64,([^"]+)', page_of(result))[-3:]
    shown = [np.atleast_3d(Image.open(io.BytesIO(base64.b64decode(one)))) for one in encoded]
    [example], [original], _, _ = result.arrays()
    assert all(map(np.array_equal, shown, [original, example, np.where(example > original, 255, 0)], strict=True))


@pytest.mark.parametrize("shape", [(3, 4, 1024), (3, 1024, 4), (1, 2, 60_000)])
def test_a_sliver_of_an_image_can_be_reduced(shape):
    for large, is_change in [(True, True), (False, True), (False, False)]:
        assert data_uri(np.zeros(shape, np.uint8), large=large, is_change=is_change).startswith("data:image/")


def test_an_audit_without_images_never_gets_them_back(tmp_path):
    secret = made_up_run(tmp_path / "a", MIXED, run={"report_images": False})
    other = made_up_run(tmp_path / "b", ["held"] * 8)
    for runs, out in ([secret], None), ([secret], tmp_path / "copy.html"), ([other, secret], tmp_path / "both.html"):
        assert "base64" not in write_report(runs, out).read_text()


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
    pictured = page.count('alt="Change"')
    assert result.report.stat().st_size < 10_000_000
    assert f"{pictured:,} of the 5,000 images have pictures" in page
    assert f"Only {page.count('<li data-'):,} images are listed" in page
    assert len((tmp_path / "images.csv").read_text().splitlines()) == 5001


def test_a_report_never_replaces_another_kind_of_file(tmp_path):
    result = made_up_run(tmp_path, MIXED)
    with pytest.raises(InputError, match=r"ends in \.html"):
        write_report([result], tmp_path / "result.json")


def test_runs_of_the_first_release_give_whole_reports(tmp_path, capsys):
    with tarfile.open(Path(__file__).parent / "released" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    runs = [feint.Result.load(file.parent) for file in sorted(tmp_path.glob("*/result.json"))]
    assert len(runs) == 4
    for run in runs:
        assert all("no white-box reference" in written for written in everywhere(run, capsys))
        page = run.report.read_text()
        assert (page.count("<section"), page.count("<li data-image")) == (4, len(run.images))
        assert "feint.audit(model, images, labels=labels, pool=pool, attack=" in text_of(page)
        assert ("What the attacker learnt" in page) == bool(run.data["curves"] or run.data["surrogates"])
    assert "Is the new version better?" in write_report(runs, tmp_path / "all.html").read_text()


def test_a_call_from_python_is_written_without_secrets_or_defaults():
    arguments = {name: parameter.default for name, parameter in inspect.signature(feint.audit).parameters.items()}
    arguments |= {"model": "https://me:secret@host/x?key=secret", "images": np.zeros(3), "labels": [1] * 400}
    arguments |= {"out": Path("run"), "settings": {"start": np.float32(0.5)}, "mean": (1, 2, 3), "budget": np.int64(9)}
    assert written_call(feint.audit, arguments) == (
        "feint.audit('https://host/x', images, labels=labels, out='run', settings={'start': 0.5}, budget=9,"
        " mean=[1, 2, 3])"
    )


def test_a_run_that_recorded_no_call_gets_one_that_repeats_it(tmp_path):
    first = toy_audit(tmp_path, attack="square", seed=3, target="next", budget=120)
    first.data["run"]["call"] = None
    images, labels = (toy := Toy()).images(8)
    again = eval(command(first).text, {"feint": feint, "model": toy, "images": images, "labels": labels})
    assert again.images == first.images
