"""Each command from the shell and from Python, with a network that costs next to nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from speed_scale import blocky_images, run_feint
from speed_tables import Row, Sources, timed
from torch import nn

import feint
from feint.report import write_report

_EPS, _QUERIES_EACH = "2/255", 10
_FEWEST_TO_HARDEN = 60


def _write_inputs(count: int, side: int) -> None:
    """The network has a class for each of 12 patches, and gives the brightest."""
    images = blocky_images(max(count, _FEWEST_TO_HARDEN), side)
    network = nn.Sequential(nn.AvgPool2d(side // 2), nn.Flatten(), head := nn.Linear(12, 12)).requires_grad_(False)
    head.weight.copy_(side * torch.eye(12))
    head.bias.zero_()
    labels = torch.cat([network(part.permute(0, 3, 1, 2) / 255).argmax(1) for part in torch.tensor(images).split(50)])
    np.savez("images.npz", x=images[:count], y=labels[:count].numpy())
    np.savez("training.npz", x=images, y=labels.numpy())
    example, batch = torch.zeros(2, 3, side, side), {0: torch.export.Dim("batch")}
    torch.onnx.export(network.eval(), (example,), "model.onnx", dynamic_shapes=(batch,), verbose=False)


def _commands(count: int, side: int) -> Iterator[tuple[str, list[object], partial]]:
    """Each one's title, its words and its call."""
    plain = {"attack": "square", "eps": _EPS, "budget": _QUERIES_EACH * count}
    audits = {
        "audit": plain,
        "audit --norm l0": plain | {"attack": "sparse-rs", "norm": "l0", "eps": 5, "white_box": False},
        "audit --pipeline jpeg:90": plain | {"pipeline": "jpeg:90", "white_box": False},
    }
    for number, (title, options) in enumerate(audits.items()):
        words = [f"--{key}={value}" if value else "--no-white-box" for key, value in options.items()]
        call = partial(feint.audit, "model.onnx", "images.npz", out=f"call-{number}", progress=False, **options)
        yield title, ["audit", "model.onnx", "images.npz", f"--out=run-{number}", *words], call
    yield "verify", ["verify", "run-0", "model.onnx"], partial(feint.verify, "run-0", "model.onnx")
    runs = [feint.Result.load(name) for name in ("run-0", "call-0")]
    yield "report", ["report", "run-0", "call-0", "--out=a.html"], partial(write_report, runs, "b.html")
    words = ["harden", "model.onnx", "training.npz", "--out=hard-run", "--effort=0.02", f"--eps={_EPS}"]
    call = partial(feint.harden, "model.onnx", "training.npz", out="hard-call", eps=_EPS, effort=0.02)
    yield "harden --effort 0.02", words, call


def commands(_: Sources) -> Iterator[Row]:
    rows: dict[str, Row] = {}
    for side, count in product((32, 224), (20, 2000)):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _write_inputs(count, side)
            for title, words, call in _commands(count, side):
                (shell, peak), (python, _) = run_feint(Path(folder), *words), timed(call)
                row = rows.setdefault(title, {"Command": f"`{title}`"})
                row[f"{count:,} at {side} px"] = f"{shell:.1f} / {python:.1f} s, {peak / 1024:.1f} GB"
    return iter(rows.values())
