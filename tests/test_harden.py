"""`feint harden`, on a model that leans on a faint feature although a strong one would do."""

import json
import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from test_ranks import LOOPBACK, TORCHRUN

import feint
from feint.hardening.training import AdversarialTraining, Labelled
from feint.store import Store
from feint.threat import Threat

EPS = "10/255"
SIGNS = np.random.default_rng(0).choice([-1, 1], (8, 8, 3))


def images(count=400, seed=0):
    """The class shows as 3 levels everywhere, and as 60 in a central block."""
    labels, levels = np.arange(count) % 2, np.full((8, 8, 1), 3)
    levels[2:6, 2:6] = 60
    signs = np.where(levels == 60, 1, SIGNS) * (2 * labels - 1)[:, None, None, None]
    return (128 + signs * levels + np.random.default_rng(seed).normal(0, 3, signs.shape)).round().astype(
        np.uint8
    ), labels


def brittle():
    weights = torch.tensor(SIGNS.transpose(2, 0, 1), dtype=torch.float32)
    weights[:, 2:6, 2:6] = 0
    first, last = torch.nn.Linear(192, 2), torch.nn.Linear(2, 2, bias=False)
    rows = torch.stack([-weights.flatten(), weights.flatten()])
    first.load_state_dict({"weight": rows, "bias": -rows.sum(1) * 128 / 255})
    last.load_state_dict({"weight": torch.eye(2)})
    return torch.nn.Sequential(torch.nn.Flatten(), first, last)


def answers(path, pixels):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: pixels.transpose(0, 3, 1, 2) / np.float32(255)})[0]


def command(folder, *options, launcher=(sys.executable,)):
    np.savez(folder / "set.npz", **dict(zip("xy", images(), strict=True)))
    (folder / "model.py").write_text("from test_harden import brittle\nnet = brittle()\n")
    arguments = ["-m", "feint", "harden", "model.py:net", "set.npz", "--eps", EPS, "--out", "hard", *options]
    environment = LOOPBACK | {"PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run([*launcher, *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def test_a_module_gets_more_robust_and_is_left_as_it_was(tmp_path):
    network, (pixels, labels) = brittle(), images()
    done = feint.harden(network, pixels, labels, eps=EPS, out=tmp_path)
    assert done.improved
    assert (done.before.data["white_box"]["robust_accuracy"], done.after.data["white_box"]["robust_accuracy"]) == (0, 1)
    assert "is more robust" in done.report.read_text()
    assert torch.equal(network[1].weight, brittle()[1].weight)
    network.load_state_dict(safetensors.torch.load_file(done.weights))
    own = network(torch.tensor(pixels[:5]).permute(0, 3, 1, 2) / 255).detach()
    np.testing.assert_allclose(answers(done.model, pixels[:5]), own, atol=1e-3)


@pytest.mark.parametrize(("norm", "eps"), [("linf", EPS), ("l2", 0.6)])
def test_an_onnx_file_keeps_its_graph_and_takes_in_its_preprocessing(tmp_path, norm, eps):
    class Fed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = brittle()

        def forward(self, bgr):
            return self.network((bgr[..., [2, 1, 0]].permute(0, 3, 1, 2) * 2 + 100) / 255).softmax(1)

    file, options = tmp_path / "model.onnx", {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "dynamo": False}
    torch.onnx.export(Fed(), (torch.zeros(2, 8, 8, 3),), file, **options)
    original, feeding = file.read_bytes(), {"scale": 255, "mean": [100], "std": [2], "channel_order": "bgr"}
    done = feint.harden(file, *images(), eps=eps, norm=norm, out=tmp_path / "hard", **feeding)
    pixels, labels = images(20, seed=1)
    assert done.improved
    assert np.array_equal(answers(done.model, pixels).argmax(1), labels)
    np.testing.assert_allclose(answers(done.model, pixels).sum(1), 1, atol=1e-5)
    assert file.read_bytes() == original
    assert not done.weights.exists()


def test_training_never_sees_an_audited_image_or_a_copy_of_one(tmp_path, monkeypatch):
    trained = []
    monkeypatch.setattr(AdversarialTraining, "run", lambda self, tick: trained.extend(self._training.pixels))
    pixels, labels = images(100)
    done = feint.harden(brittle(), np.tile(pixels, (2, 1, 1, 1)), np.tile(labels, 2), eps=EPS, out=tmp_path)
    audited = done.before.pictures(done.before.images, "original")
    assert len(trained) > 100 > len(audited) >= 20
    assert not {image.tobytes() for image in audited} & {image.tobytes() for image in trained}
    assert not done.improved


def test_the_command_exits_1_until_the_gain_is_shown(tmp_path):
    stopped = command(tmp_path, "--effort", "1000", "--max-time", "12")
    assert (stopped.returncode, "carries on" in stopped.stdout) == (1, True)
    assert not (tmp_path / "hard/model.onnx").exists()


def test_it_resumes_from_its_checkpoint_and_refuses_other_options(tmp_path, monkeypatch):
    ticks, run = [], AdversarialTraining.run

    def stopping(self, tick):
        def counted(progress):
            ticks.append(progress.share)
            if len(ticks) == 100:
                raise KeyboardInterrupt

        run(self, counted)

    monkeypatch.setattr(AdversarialTraining, "run", stopping)
    with pytest.raises(KeyboardInterrupt):
        feint.harden(brittle(), *images(), eps=EPS, out=tmp_path)
    with pytest.raises(feint.InputError, match="different eps"):
        feint.harden(brittle(), *images(), eps=0.1, out=tmp_path)
    assert feint.harden(brittle(), *images(), eps=EPS, out=tmp_path).improved
    assert ticks[100] > ticks[99]


def test_two_ranks_share_the_training(tmp_path):
    done = command(tmp_path, launcher=TORCHRUN)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The new model is more robust") == 1
    assert json.loads((tmp_path / "hard/after/result.json").read_text())["white_box"]["robust_accuracy"] > 0.9


def test_a_collapse_goes_back_to_the_last_check_with_more_steps(tmp_path, monkeypatch):
    pixels, labels = images(60)
    network, part = brittle(), Labelled(pixels.transpose(0, 3, 1, 2), labels)
    settings = {"clean_share": 0.1, "effort": 0.2, "seed": 0}
    training = AdversarialTraining(network, Threat.parse("linf", EPS), part, part, Store(tmp_path), **settings)
    # One step shows a robust model, and a full attack a broken one, until training takes more.
    monkeypatch.setattr(training, "_accuracy", lambda steps: float(steps == 1 or training.progress.level > 0))
    shares = []
    training.run(lambda progress: shares.append(progress.share))
    assert {check["steps"] for check in training.progress.checks} == {3}
    assert sum(later < earlier for earlier, later in pairwise(shares)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": None}, "labelled images"),
        ({"limit": 20}, "at least 50"),
        ({"eps": "min"}, "a number for --eps"),
        ({"norm": "l0", "eps": 3}, "linf or l2"),
        ({"clean_share": 1}, "--clean-share"),
        ({"model": lambda batch: batch}, "no gradients"),
        ({"out": "."}, "not from feint harden"),
    ],
)
def test_bad_input_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.txt").write_text("")
    given = {"model": brittle(), **dict(zip(("images", "labels"), images(), strict=True)), "eps": EPS, "out": "hard"}
    with pytest.raises(feint.InputError, match=message):
        feint.harden(**given | options)
