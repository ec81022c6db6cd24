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

# Ten pixels are the ten logits. At the smallest bound, few images break.
_MODEL = "def predict(batch):\n    return 30 * batch[:, 0, 3, :20:2]\n"
# A new process starts from its parent's peak of memory, so a small one stands between.
_PEAK_OF = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=2).pid, 0)
print(status, usage.ru_maxrss)"""


def blocky_images(count: int, side: int) -> np.ndarray:
    """Blocks of 4 px, so that their PNGs are no harder to write than photographs'."""
    shape = (count, side // 4, side // 4, 1 if side == 28 else 3)
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8).repeat(4, 1).repeat(4, 2)
    images[np.arange(count), 3, np.arange(count) % 10 * 2, 0] = 255
    return images


def run_feint(folder: Path, *words: object) -> tuple[float, float]:
    """Seconds, and the peak of memory in MB."""
    line = [sys.executable, "-c", _PEAK_OF, _FEINT, *map(str, words)]
    seconds, done = timed(partial(subprocess.run, line, cwd=folder, capture_output=True))
    status, peak = map(int, done.stdout.split())
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(done.stderr.decode())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def _command(folder: Path, images: np.ndarray, *options: object) -> tuple[float, Path]:
    """The peak of memory in MB, and the run folder."""
    np.savez(folder / "images.npz", x=images)
    (folder / "model.py").write_text(_MODEL)
    run = Path(tempfile.mkdtemp(dir=folder))
    return run_feint(folder, "audit", "model.py:predict", "images.npz", "--eps", "1/255", "--out", run, *options)[
        1
    ], run


def start_up(_: Sources) -> Iterator[Row]:
    lines = ("--help", "audit m.onnx x --budget many", "audit m.onnx x --out run --eps 8", "audit no.onnx x --out run")
    cached = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    for line in lines:
        seconds = best_time(partial(subprocess.run, [_FEINT, *line.split()], env=cached, capture_output=True))
        yield {"Command": f"`feint {line}`", "Seconds": f"{seconds:.2f}"}


def memory(_: Sources) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for side, budget in ((28, 100_000), (28, 500_000), (224, 10_000)):
            peak, run = _command(folder, blocky_images(100, side), "--attack", "square", "--budget", budget)
            each = (run / "journal.sqlite").stat().st_size / feint.Result.load(run).queries["total"]
            work = f"`square`, {budget:,} queries at {side} px"
            yield {"Work": work, "Peak": f"{peak:,.0f} MB", "Journal": f"{each:.0f} bytes a query"}
        np.savez(folder / "pool.npz", x=blocky_images(100_000, 64))
        learning = ("--pool", "pool.npz", "--set", "effort=0.01", "--set", "search=false", "--budget", 1500)
        peak, _run = _command(folder, blocky_images(20, 64), *learning)
        yield {"Work": "`auto`, a pool of 100,000 at 64 px", "Peak": f"{peak:,.0f} MB"}
