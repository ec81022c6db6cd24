"""One audit of one target, and the record that it leaves."""

import os
import platform
import re
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import feint
from experiments.figures import draw_examples
from experiments.scales import Scaled, at_scale
from experiments.targets import Target
from feint.auditing.goals import resolve_goals
from feint.report.similarity import ssim

Record = dict[str, Any]

_LEAST_ACCURACY = 0.3
"""feint refuses images on which a model is near chance, as a target trained for a smoke run may be."""


@dataclass(frozen=True)
class Experiment:
    """`options` go to `feint.audit`. `queries` is the budget beyond the clean check, and `images` counts attacked ones.

    Each of `recrafts` is a further row: `feint.craft` on the same run and images, with these settings.
    """

    name: str
    target: str
    queries: Scaled
    options: dict[str, Any]
    images: Scaled = Scaled(4, 200, 1000)  # noqa: RUF009 - a tuple
    pool: Scaled | int = 0
    recrafts: dict[str, dict[str, Any]] = field(default_factory=dict)
    wider: Scaled | int = 0
    """So many test images, the attacked ones among them, also get examples from `feint.craft`."""
    white_box: bool = False
    """Whether the record is of the white-box reference, and not of an attack."""
    timed_rounds: bool = False
    pictured: bool = False


class _Stopwatch:
    """A model that notes the time of each query."""

    def __init__(self, target: Target) -> None:
        self._target, self.times = target, []

    def __call__(self, batch: np.ndarray) -> np.ndarray:
        self.times += [time.monotonic()] * len(batch)
        return self._target.logits(batch)


def measure(experiment: Experiment, target: Target, scale: str, run: Path, picture: Path) -> Record:
    pixels, labels, accuracy = _test_images(target, at_scale(experiment.images, scale))
    images, pool = pixels.transpose(0, 2, 3, 1), at_scale(experiment.pool, scale)
    stopwatch = _Stopwatch(target)
    result = feint.audit(
        stopwatch if experiment.timed_rounds else target.model,
        images,
        labels,
        # A resumed run would have no times for its first rounds.
        out=None if experiment.timed_rounds else run,
        budget=len(images) + at_scale(experiment.queries, scale),
        pool=target.data.attacker_images(pool) if pool else None,
        white_box=experiment.white_box,
        **at_scale(experiment.options, scale),
    )
    summary, key = result.summary, "white_box_file" if experiment.white_box else "file"
    broken = [row for row in result.images if row[key]]
    examples, originals = result.pictures(broken, key), result.pictures(broken, "original")
    lengths = np.linalg.norm((examples / 255 - originals / 255).reshape(len(examples), pixels[0].size), axis=1)
    if experiment.pictured and len(examples):
        draw_examples(examples, originals, [row["label"] for row in broken], target.logits_of(examples), picture)
    attacked = np.array([row["status"] in ("broken", "held", "untried") for row in result.images])
    return {
        "scale": scale,
        "hardware": _hardware(),
        "seconds": round(result.data["run"]["seconds"]),
        "pool": result.data["attacker"]["pool"],
        "queries": result.queries["total"],
        "target accuracy": accuracy,
        "images": summary["images"],
        "attacked": summary["attacked"],
        "broken": len(broken),
        "fooled surrogates": summary.get("fooled_surrogates"),
        "both fooled": sum(bool(row.get("fooled_surrogates")) for row in result.broken),
        "median L2": round(float(np.median(lengths)), 3) if len(examples) else None,
        "SSIM": round(float(ssim(examples, originals).mean()), 3) if len(examples) else None,
        "surrogates": result.data["surrogates"],
        "recrafted": {
            row: _recrafted(result, target, pixels[attacked], labels[attacked], settings)
            for row, settings in experiment.recrafts.items()
        },
        **({"wider": _on_more_images(result, target, wider)} if (wider := at_scale(experiment.wider, scale)) else {}),
        "curve": _curve(result, stopwatch.times),
    }


def _test_images(target: Target, attacked: int) -> tuple[np.ndarray, np.ndarray, float]:
    """The first test images, up to the one that makes `attacked` right answers, and the accuracy on those tried."""
    test, right = target.data.split("test"), np.empty(0, bool)
    # A set may be sorted by class.
    in_order = np.all(np.diff(test.labels) >= 0)
    order = np.random.default_rng(0).permutation(len(test)) if in_order else np.arange(len(test))
    while right.sum() < attacked and len(rows := order[len(right) : len(right) + max(64, attacked)]):
        right = np.append(right, target.logits_of(test.pixels[rows]).argmax(1) == test.labels[rows])
    rows = np.arange(len(right))[: np.searchsorted(right.cumsum(), attacked) + 1]
    rows = order[rows if right[rows].mean() >= _LEAST_ACCURACY else rows[right[rows]]]
    return test.pixels[rows], test.labels[rows], round(float(right.mean()), 4)


def _recrafted(result: feint.Result, target: Target, pixels: np.ndarray, labels: np.ndarray, settings: dict) -> int:
    """How many of the images break."""
    examples = feint.craft(result, pixels.transpose(0, 2, 3, 1), labels, settings=settings)
    logits = target.logits_of(examples.transpose(0, 3, 1, 2))
    goal = result.data["threat"]["target"]
    at_goal = logits.argmax(1) == resolve_goals(goal, labels, None, logits.shape[1], None)
    return int((~at_goal if goal is None else at_goal).sum())


def _on_more_images(result: feint.Result, target: Target, count: int) -> dict[str, int]:
    pixels, labels, _ = _test_images(target, count)
    right = target.logits_of(pixels).argmax(1) == labels
    broken = partial(_recrafted, result, target, pixels[right], labels[right])
    return {"attacked": int(right.sum()), "once": broken({"steps": 0}), "refined": broken({})}


def _curve(result: feint.Result, times: list[float]) -> list[dict[str, float]]:
    """The first training curve. A round has ended when the query after its last is sent."""
    points = []
    for point in next(iter(result.data["curves"].values()), []):
        kept = {key: round(point[key], 3) for key in ("step", "queries", "accuracy", "success") if key in point}
        if point["queries"] < len(times):
            kept["seconds"] = round(times[point["queries"]] - times[0], 1)
        points.append(kept)
    return points


def _hardware() -> str:
    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    details = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", details.read_text()) if details.exists() else None
    cores = int(os.environ.get("OMP_NUM_THREADS", torch.get_num_threads()))
    return f"{cores} × {named[1] if named else platform.machine()}"
