"""The command as users meet it, in a process of its own."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from toys import Toy

import feint
from feint.attacks import ATTACKS, build_attack
from feint.cli import app, main

MODEL = """
import numpy as np
patterns = np.load({patterns!r})
def scores(batch): return np.einsum("nchw,kchw->nk", batch - 0.5, patterns)
def labels(batch): return scores(batch).argmax(1)
def quits(batch): raise SystemExit(0)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, toy = tmp_path_factory.mktemp("command"), Toy()
    np.save(folder / "patterns.npy", toy.patterns)
    (folder / "model.py").write_text(MODEL.format(patterns=str(folder / "patterns.npy")))
    for name, source in (("images", toy), ("small", Toy((3, 4, 4)))):
        np.savez(folder / f"{name}.npz", **dict(zip("xy", source.images(8), strict=True)))
    return folder


def run(folder, line, *python):
    return subprocess.run(
        [sys.executable, *python, "-m", "feint", *line.split()], cwd=folder, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("missing.onnx images.npz", "missing.onnx"),
        ("model.py:scores missing.npz", "missing.npz"),
        ("model.py:scores small.npz", "shape"),
        ("model.py:scores images.npz --eps 8", "8/255"),
        ("model.py:scores images.npz --budget 7", "clean check alone needs 8"),
        ("model.py:labels images.npz --classes 4 --attack square", "only labels"),
        ("model.py:labels images.npz", "--classes"),
        ("model.py:scores images.npz --attack nonesuch", "choose from auto"),
        ("model.py:scores images.npz --set colour=red", "no setting 'colour'"),
        ("model.py:scores images.npz --target 9", "4 classes"),
    ],
)
def test_bad_input_gives_one_line_and_exit_2(folder, tmp_path, line, cause):
    done = run(folder, f"audit {line} --out {tmp_path}")
    assert done.returncode == 2
    assert len(done.stderr.splitlines()) == 1
    assert cause in done.stderr


@pytest.mark.parametrize("line", ["--help", "audit m.onnx x --budget many", "audit m.onnx x --out run --eps 8"])
def test_help_and_wrong_options_load_no_numerical_library(folder, line):
    imports = run(folder, line, "-X", "importtime").stderr
    assert "click" in imports
    assert "numpy" not in imports


def test_an_audit_that_needs_no_training_never_loads_torch(folder, tmp_path):
    done = run(folder, f"audit model.py:scores images.npz --eps 0.3 --out {tmp_path}", "-X", "importtime")
    assert "100" in done.stdout
    assert " torch\n" not in done.stderr


def test_attacks_lists_every_attack_with_its_needs():
    lines = CliRunner().invoke(app, ["attacks"]).output.splitlines()
    assert [line for line in lines if not line.startswith(" ")] == list(ATTACKS)
    assert "  needs: labels, linf or l2, --pool, a bound" in lines


def test_settings_are_read_by_their_type():
    written = {"initial": "none", "step": "1", "signed": "False", "direction": "loss", "substitutes": "2"}
    attack = build_attack("linear-ensemble", written)
    assert [getattr(attack, key) for key in written] == [None, 1.0, False, "loss", 2]


@pytest.mark.parametrize(
    "setting", [{"step": "-1"}, {"step": "NaN"}, {"rounds": "2.5"}, {"direction": "up"}, {"substitutes": "6"}]
)
def test_a_bad_setting_is_refused_by_name(setting):
    with pytest.raises(feint.InputError, match=next(iter(setting))):
        build_attack("linear-ensemble", setting)


def test_everything_exported_exists():
    assert all(callable(getattr(feint, name)) for name in feint.__all__)


def test_ctrl_c_is_not_taken_for_a_failed_gate(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("feint.auditing.verify.verify", interrupted)
    assert CliRunner().invoke(app, ["verify", "run", "model.onnx"]).exit_code == 130


def test_a_model_that_ends_the_program_neither_passes_nor_fails_the_gate(folder, tmp_path):
    done = run(folder, f"audit model.py:quits images.npz --fail-under 0.5 --out {tmp_path}")
    assert done.returncode == 4 and "Traceback" in done.stderr


@pytest.mark.parametrize("fault", [ZeroDivisionError, EOFError, MemoryError, SystemExit(1)])
def test_a_crash_is_not_taken_for_a_failed_gate(monkeypatch, capsys, fault):
    def crash(*_, **__):
        raise fault

    monkeypatch.setattr("feint.auditing.verify.verify", crash)
    assert status_of(monkeypatch, "verify", "run", "model.onnx") == 4
    assert "crashed" in capsys.readouterr().err


@pytest.mark.parametrize("extra", [(), ("--eps", "\x1b[2J"), ("\x1b]0;title\x07",)])
def test_an_error_sends_no_escape_to_the_terminal(monkeypatch, capsys, folder, tmp_path, extra):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "\x1b[2J\x9b1m.png").write_bytes(b"not a picture")
    line = ("audit", f"{folder}/model.py:scores", tmp_path / "images", "--out", tmp_path / "run", *extra)
    assert status_of(monkeypatch, *line) == 2
    said = capsys.readouterr().err
    assert "\\x1b" in said and said.replace("\n", "").isprintable()


def status_of(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["feint", *map(str, arguments)])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


def test_the_options_of_an_audit_are_grouped_by_topic():
    shown = CliRunner().invoke(app, ["audit", "--help"]).output
    sections = dict(re.findall(r"^(\w+):\n((?:  .*\n)+)", shown, re.MULTILINE))
    assert list(sections) == ["Run", "Images", "Threat", "Attacker", "Gates", "Model", "Server", "Help"]
    assert "--baseline" in sections["Gates"] and "--retries" in sections["Server"]


@pytest.mark.parametrize("name", ["audit", "verify", "craft"])
def test_every_parameter_is_documented(name):
    function = getattr(feint, name)
    documented = re.findall(r"^    \**([a-z_]+): ", inspect.getdoc(function), re.MULTILINE)
    assert sorted(documented) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize("function", ["audit", "craft", "verify", "harden"])
def test_a_public_signature_can_be_inspected(function):
    assert inspect.signature(getattr(feint, function)).parameters
