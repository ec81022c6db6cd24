"""The commands that end in a decision, and the result as an object."""

import gc
import json

import numpy as np
import pytest
import toys
from click.testing import CliRunner
from made_up_runs import made_up_run, toy_audit

import feint
from feint.cli import app

MODELS = """
import numpy as np
import toys

model = toys.Toy()

def chatty(batch):
    print("loading")
    return model(batch)

def failing(batch):
    return np.full((len(batch), 4), np.nan)
"""


@pytest.fixture
def feint_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models.py").write_text(MODELS)
    pixels, labels = toys.Toy().images(8)
    np.savez("images.npz", x=pixels, y=labels)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


AUDIT = "audit models.py:model images.npz --attack square --budget 1600"


def test_an_audit_ends_with_its_summary_and_passes_or_fails_the_gate(feint_command, tmp_path):
    passed = feint_command(f"{AUDIT} --eps 1/255 --out safe --fail-under 0.6")
    assert passed.exit_code == 0
    for words in (
        "Gate passed",
        "Robust accuracy",
        "Clean accuracy",
        "67.6% to 100%",
        "clean 8",
        "Warning:",
        "report.html",
    ):
        assert words in passed.stdout
    assert {"report.html", "images.csv", "summary.md"} <= {file.name for file in (tmp_path / "safe").iterdir()}

    failed = feint_command(f"{AUDIT} --eps 40/255 --out weak --fail-under 0.9 --json --no-images")
    printed = json.loads(failed.stdout)
    assert (failed.exit_code, printed["gate"]["passed"]) == (1, False)
    assert printed["summary"] == json.loads((tmp_path / "weak/result.json").read_text())["summary"]
    assert "below 90%" in failed.stderr
    assert "base64" not in (tmp_path / "weak/report.html").read_text()
    assert feint_command("report weak").exit_code == 0
    assert "base64" not in (tmp_path / "weak/report.html").read_text()


def test_a_starved_audit_is_inconclusive_unless_that_is_the_stated_attacker(feint_command):
    line = "audit models.py:model images.npz --attack square --eps 20/255 --budget 60 --out run --fail-under 0.5"
    starved = feint_command(line)
    assert starved.exit_code == 1 and "inconclusive" in starved.stderr and "--budget 1600" in starved.stderr
    assert feint_command(f"{line} --gate stated").exit_code == 0
    assert "gate failed" in feint_command(f"{line} --budget 1600").stderr


def test_the_gate_judges_what_gradients_find_and_the_queries_missed():
    options = {"attack": "square", "eps": "20/255", "budget": 60, "fail_under": 0.5, "report_images": False}
    module, images = toys.Toy().twin(), toys.Toy().images(8)
    result = feint.audit(module, *images, **options)
    assert (result.robust_accuracy, result.data["white_box"]["robust_accuracy"]) == (1, 0)
    assert result.data["gate"]["outcome"] == "failed"
    skipped = feint.audit(module, *images, white_box=False, **options)
    assert (skipped.data["white_box"], skipped.data["gate"]["outcome"]) == (None, "inconclusive")


def test_a_baseline_is_compared_and_an_unlike_one_is_refused_before_any_query(tmp_path):
    class Firm(toys.Toy):
        def logits(self, batch):
            originals = self.images(40)[0].transpose(0, 3, 1, 2) / 255
            return super().logits(originals)[np.abs(batch[:, None] - originals).max(axis=(2, 3, 4)).argmin(axis=1)]

    options = {"count": 40, "limit": 24, "attack": "square", "eps": "22/255", "budget": 2400, "report_images": False}
    earlier, toy = toy_audit(tmp_path / "earlier", toy=Firm(), **options), toys.Toy()
    with pytest.raises(feint.InputError, match="--sample-seed"):
        toy_audit(toy=toy, baseline=earlier, seed=1, **options)
    assert not toy.count and earlier.passed is None
    result = toy_audit(toy=toy, baseline=tmp_path / "earlier", seed=1, sample_seed=0, **options)
    assert (result.passed, result.data["baseline"]["outcome"]) == (False, "failed")


@pytest.mark.parametrize(
    "options", [{"fail_under": 60}, {"fail_under": float("nan")}, {"gate": "stated"}, {"gate": "x"}]
)
def test_a_meaningless_gate_is_refused(options):
    with pytest.raises(feint.InputError, match=r"--fail-under|--gate"):
        toy_audit(**options)


def test_verify_exits_1_past_its_threshold_or_when_it_cannot_tell(feint_command, tmp_path):
    broken = len(toy_audit("run").broken)
    plain = feint_command("verify run models.py:model --batch-size 2")
    assert (plain.exit_code, plain.stdout.split(" on ")[0]) == (0, f"{broken} of {broken} examples still work")
    gated = feint_command("verify run models.py:chatty --fail-over 0.5 --json")
    assert (gated.exit_code, json.loads(gated.stdout)["summary"]["works"]) == (1, broken)
    assert feint_command("verify run models.py:model --fail-over 1").exit_code == 0
    invalid = feint_command("verify run models.py:failing --fail-over 1")
    assert invalid.exit_code == 1
    assert f"{broken} invalid" in invalid.stderr


def test_report_writes_one_run_again_or_compares_several(feint_command, tmp_path):
    made_up_run(tmp_path / "a", ["broken"])
    made_up_run(tmp_path / "b", ["held"], threat={"norm": "l2"})
    assert feint_command("report a --no-images --out shared/a.html").exit_code == 0
    assert "base64" not in (tmp_path / "shared/a.html").read_text()
    assert not (tmp_path / "a/report.html").exists()
    assert feint_command("report a").exit_code == 0
    assert "base64" in (tmp_path / "a/report.html").read_text()
    assert "not comparable" in feint_command("report a b").stdout
    assert "different norms" in (tmp_path / "comparison.html").read_text()


def test_the_arrays_are_the_examples_and_their_originals():
    toy, result = toys.Toy(), toy_audit()
    examples, originals, labels, ids = result.arrays()
    pixels, truth = toy.images(8)
    rows = list(map(int, ids))
    assert len(rows) == result.summary["broken"] > 0
    assert np.array_equal(originals, pixels[rows])
    assert np.array_equal(labels, truth[rows])
    assert (toy.logits(examples.transpose(0, 3, 1, 2) / 255).argmax(1) != labels).all()
    assert examples.dtype == np.uint8


def test_no_examples_give_empty_arrays_of_the_right_shape(tmp_path):
    assert made_up_run(tmp_path, ["held"], shape=(1, 5, 9)).arrays().examples.shape == (0, 5, 9, 1)


def test_a_temporary_run_lasts_as_long_as_its_result():
    result = toy_audit()
    gc.collect()
    report = result.report
    assert report.exists()
    del result
    gc.collect()
    assert not report.parent.exists()
