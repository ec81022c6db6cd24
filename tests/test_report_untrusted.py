"""Names stay text, and a run from someone else reaches nothing outside its folder."""

import contextlib
import csv
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_runs import made_up_run
from markdown_it import MarkdownIt

from feint import InputError, Result
from feint.cli.summary import finish_audit
from feint.report import write_report, write_run_reports
from feint.runs import picture_name, write_png

NAMES = ["<script>alert(1)</script>", "=1+1", "[a](b) *c* | ![d](e) `f`", "[red]x\x1b[2J\ny"]


def run_named(path, name):
    return made_up_run(
        path,
        ["broken", "held"],
        model={"name": name, "class_names": [name] * 4},
        threat={"target": name},
        attacker={"unavailable": name},
        queries={"by_stage": {name: 200}},
        rows={index: {"id": name, "target": 1, name: -1.5} for index in range(2)},
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_in_markdown_and_on_the_terminal(tmp_path, capsys, name):
    result = run_named(tmp_path, name)
    write_run_reports(result)
    shown = name.replace("\x1b", r"\x1b").replace("\n", r"\n")
    blocks = MarkdownIt().enable("table").parse((tmp_path / "summary.md").read_text())
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close"}
    assert sum(shown in token.content for token in inline) == 3
    finish_audit(result, as_json=False)
    assert " ".join(capsys.readouterr().out.split()).count(shown) == 3


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1+1", "@SUM(1)", "\t=1", " =1", "'quoted"])
def test_a_formula_stays_text_in_the_csv(tmp_path, name):
    write_run_reports(run_named(tmp_path, name))
    with (tmp_path / "images.csv").open(newline="") as file:
        row = next(csv.DictReader(file))
    assert row["id"] == row["label_name"] == f"'{name}"
    assert row[f"'{name}"] == "-1.5"


def test_an_id_writes_nothing_outside_the_run(tmp_path):
    run, ids = tmp_path / "deep/run", ["../x", "../../x", str(tmp_path / "x"), "a/../../../x"]
    rows = {index: {"id": name, "original": f"original/{picture_name(name)}"} for index, name in enumerate(ids)}
    result = made_up_run(run, ["held"] * 4, rows=rows)
    for row in result.images:
        write_png(run / row["original"], np.zeros((3, 8, 8), np.uint8))
    write_run_reports(result)
    assert all(file.is_relative_to(run) for file in tmp_path.rglob("*") if file.is_file())
    assert "../../x" in result.report.read_text()


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_a_picture_outside_the_run_is_never_read(tmp_path, way):
    secret = tmp_path / "secret.png"
    write_png(secret, np.zeros((3, 8, 8), np.uint8))
    path = {"relative": "../secret.png", "absolute": str(secret), "link": "link.png"}[way]
    result = made_up_run(tmp_path / "run", ["broken"], rows={0: {"file": path}})
    (result.path / "link.png").symlink_to(secret)
    for reader in (write_run_reports, Result.arrays):
        with pytest.raises(InputError, match="outside itself"):
            reader(result)


def test_a_link_in_the_run_is_not_written_through(tmp_path):
    result, precious = made_up_run(tmp_path / "run", ["broken"]), tmp_path / "precious"
    precious.write_text("mine")
    for name in ("report.html", "preview.html", "images.csv", "summary.md"):
        (result.path / name).symlink_to(precious)
    write_run_reports(result)
    assert precious.read_text() == "mine"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda file: file.unlink(), "lacks its file"),
        (lambda file: file.write_bytes(file.read_bytes()[:70]), "damaged"),
        (lambda file: write_png(file, np.zeros((3, 9, 9), np.uint8)), "not the 3×8×8"),
    ],
)
def test_a_bad_picture_is_named_and_the_report_can_do_without(tmp_path, spoil, message):
    result = made_up_run(tmp_path, ["broken"])
    spoil(tmp_path / "adversarial/0.png")
    with pytest.raises(InputError, match=message):
        write_run_reports(result)
    assert write_report([result], pictures=False).exists()


def places(value, path=()):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in inner:
        yield (*path, key)
        yield from places(child, (*path, key))


@pytest.fixture(scope="module")
def sound_run(tmp_path_factory):
    curves = {"net": [{"step": 0, "queries": 3, "loss": 1.0}]}
    surrogates = [{"name": "net", "accuracy": 0.5, "agreement": 0.5}]
    added = {
        "baseline": {"path": "old", "outcome": "passed", "passed": True, "reason": "It is no worse."},
        "attack": {"version": 2, "strategies": ["guided"]},
        "attacker": {"resembles": "resnet18"},
        "run": {"call": "feint.audit(model, images)", "sample_seed": 1, "report_images": True},
        "queries": {"declined": 1},
        "failure": "It broke.",
        "white_box_absent": None,
    }
    path, statuses = tmp_path_factory.mktemp("run"), ["broken", "white-box", "held"]
    return made_up_run(path, statuses, curves=curves, surrogates=surrogates, fail_under=0.5, **added)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data(), st.sampled_from([..., None, 0, -1, 10**400, float("nan"), '"><i>\ud800', [], {}, [[1]], True]))
def test_a_damaged_result_gives_a_report_or_one_clear_error(sound_run, data, junk):
    damaged = table = json.loads(json.dumps(sound_run.data))
    *parents, last = data.draw(st.sampled_from(list(places(damaged))))
    for key in parents:
        table = table[key]
    if junk is ...:
        del table[last]
    else:
        table[last] = junk
    (sound_run.path / "result.json").write_text(json.dumps(damaged))
    with contextlib.suppress(InputError):
        for runs in ([sound_run.path], [sound_run.path, sound_run]):
            assert "<i>" not in write_report(runs, sound_run.path / "page.html").read_text()
