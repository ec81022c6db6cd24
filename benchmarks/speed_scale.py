"""feint's own time and memory, with a model that costs next to nothing."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from speed_tables import Row, Sources, best_time, timed

import feint

_FEINT = Path(sys.executable).with_name("feint")
_QUERIES_EACH = 10
_MOST_VALUES_FOR_THE_API = 10**8
"""Above this the two take the same time, and one run is enough."""

# Ten pixels are the ten logits. At the smallest bound, few images break.
_MODEL = "def predict(batch):\n    return 30 * batch[:, 0, 3, :20:2]\n"
# A new process starts from its parent's peak of memory, so a small one stands between.
_PEAK_OF = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:], stdout=2).pid, 0)[2].ru_maxrss)"


def _images(count: int, side: int) -> np.ndarray:
    """Blocks of 4 px, so that their PNGs are no harder to write than photographs'."""
    shape = (count, side // 4, side // 4, 1 if side == 28 else 3)
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8).repeat(4, 1).repeat(4, 2)
    images[np.arange(count), 3, np.arange(count) % 10 * 2, 0] = 255
    return images


def _command(folder: Path, images: np.ndarray, *options: object) -> tuple[float, float, Path]:
    """Seconds, the peak of memory in MB, and the run folder."""
    np.savez(folder / "images.npz", x=images)
    (folder / "model.py").write_text(_MODEL)
    run = Path(tempfile.mkdtemp(dir=folder))
    line = [_FEINT, "audit", "model.py:predict", "images.npz", "--eps", "1/255", "--out", run, *map(str, options)]
    seconds, done = timed(
        partial(subprocess.run, [sys.executable, "-c", _PEAK_OF, *line], cwd=folder, capture_output=True)
    )
    if not (run / "result.json").exists():
        raise SystemExit(done.stderr.decode())
    return seconds, int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10), run


def start_up(_: Sources) -> Iterator[Row]:
    lines = ("--help", "audit m.onnx x --budget many", "audit m.onnx x --out run --eps 8", "audit no.onnx x --out run")
    cached = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    for line in lines:
        seconds = best_time(partial(subprocess.run, [_FEINT, *line.split()], env=cached, capture_output=True))
        yield {"Command": f"`feint {line}`", "Seconds": f"{seconds:.2f}"}


def image_counts(_: Sources) -> Iterator[Row]:
    """A whole `square` audit, with its PNGs and its report."""
    namespace: dict = {}
    exec(_MODEL, namespace)
    for side in (28, 32, 224):
        for count in (10, 200, 5000):
            images, budget = _images(count, side), _QUERIES_EACH * count
            with tempfile.TemporaryDirectory() as folder:
                seconds, peak, _run = _command(Path(folder), images, "--attack", "square", "--budget", budget)
            row = {"Images": f"{count:,} at {side} px", "Command": f"{seconds:.1f} s", "Peak": f"{peak:,.0f} MB"}
            if images.size <= _MOST_VALUES_FOR_THE_API:
                call = partial(feint.audit, namespace["predict"], images, attack="square", eps="1/255", budget=budget)
                row["Python"] = f"{best_time(call, 2 if count == 10 else 1):.2f} s"
            yield row


def memory(_: Sources) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side, budget in ((28, 100_000), (28, 500_000), (224, 10_000)):
            _, peak, run = _command(folder, _images(100, side), "--attack", "square", "--budget", budget)
            each = (run / "journal.sqlite").stat().st_size / feint.Result.load(run).queries["total"]
            work = f"`square`, {budget:,} queries at {side} px"
            yield {"Work": work, "Peak": f"{peak:,.0f} MB", "Journal": f"{each:.0f} bytes a query"}
        np.savez(folder / "pool.npz", x=_images(100_000, 64))
        learning = ("--pool", "pool.npz", "--set", "effort=0.01", "--set", "search=false", "--budget", 1500)
        _, peak, _run = _command(folder, _images(20, 64), *learning)
        yield {"Work": "`auto`, a pool of 100,000 at 64 px", "Peak": f"{peak:,.0f} MB"}
