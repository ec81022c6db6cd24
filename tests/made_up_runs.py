"""Run folders for testing reports: real ones from a toy audit, and made-up ones of any size."""

import json

import numpy as np
import toys

import feint
from feint.runs import Result, write_png
from feint.runs.gate import gate_record
from feint.runs.summary import summarise


class Guess(feint.Attack):
    """Tries random blocky corners of the bound."""

    def run(self, arena):
        rng = arena.rng("guess")
        while len(unsolved := arena.unsolved()):
            images = arena.images[unsolved]
            signs = rng.choice([-40, 40], (len(images), images.shape[1], 2, 2)).repeat(4, 2).repeat(4, 3)
            arena.ask(arena.threat.snap(images, images + signs.astype(float)), unsolved)


def toy_audit(out=None, count=8, toy=None, **options):
    toy = toy or toys.Toy()
    options = {"attack": Guess(), "eps": "40/255", "budget": 400, "progress": False} | options
    return feint.audit(toy, *toy.images(count), out=out, **options)


def made_up_run(path, statuses, *, shape=(3, 8, 8), classes=4, rows=None, reference=False, fail_under=None, **sections):
    """A run with one image for each status. `sections` and `rows`, by index, override parts of result.json.

    The status `white-box` is an image that only gradients broke, and gives the run a `reference`.
    The rows share a few pairs of noisy pictures, so that a large run is quick to make.
    """
    rng = np.random.default_rng(len(statuses))
    for index in range(4):
        original = rng.integers(8, 248, shape, np.uint8)
        write_png(path / f"original/{index}.png", original)
        change = rng.choice([-2, 2], shape) * (index + 1)
        write_png(path / f"adversarial/{index}.png", (original + change).astype(np.uint8))
    images = [_row(index, status, classes, rng) | (rows or {}).get(index, {}) for index, status in enumerate(statuses)]
    if sections.get("threat", {}).get("target"):
        images = [row | {"target": (row["label"] + 1) % classes} for row in images]
    count, summary = len(images), summarise(images)
    data = {
        "format": 1,
        "complete": not summary["untried"] and not summary["error"],
        "stopped": "budget",
        "summary": summary,
        "queries": {
            "budget": 100 * count,
            "total": 100 * count,
            "uncertain": 0,
            "by_stage": {"clean": count, "search": 99 * count},
        },
        "threat": {
            "norm": "linf",
            "eps": 8 / 255,
            "bound": "8/255",
            "target": None,
            "access": "scores",
            "mask_share": None,
        },
        "attack": {"name": "square", "settings": {"start": 0.1}},
        "attacker": {"pool": 0, "pool_labels": False, "surrogates": [], "pretrained": []},
        "model": {"name": "net.onnx", "digest": "0123abcd", "classes": classes, "class_names": None, "random": False},
        "data": {"name": "photos", "digest": "4567cdef", "shape": shape, "labelled": True},
        "run": {"command": "feint audit net.onnx photos", "seed": 7, "seconds": 1.5, "versions": {"feint": "0.1.0"}},
        "surrogates": [],
        "curves": {},
        "images": images,
    }
    if reference or "white-box" in statuses:
        data["white_box"] = _reference(images)
    for key, value in sections.items():
        data[key] = data.get(key, {}) | value if isinstance(value, dict) else value
    if fail_under is not None:
        data["gate"] = gate_record(Result(path, data), fail_under)
    (path / "result.json").write_text(json.dumps(data))
    return Result.load(path)


def _reference(rows):
    worst = [row | {"status": "broken", "distance": 8 / 255} if row.get("white_box_file") else row for row in rows]
    summary = summarise(worst)
    keys = ("robust_accuracy", "robust_accuracy_interval", "success_rate", "broken", "median_distance")
    return {key: summary[key] for key in keys} | {
        "only_by_queries": 0,
        "complete": True,
        "attack": "apgd",
        "seconds": 1,
    }


def _row(index, status, classes, rng):
    label, queries = index % classes, int(rng.integers(1, 100))
    other = int((label + rng.integers(1, classes)) % classes)
    if status == "white-box":
        found = {"file": f"adversarial/{index % 4}.png", "distance": 2 * (index % 4 + 1) / 255, "answer": other}
        return _row(index, "held", classes, rng) | {f"white_box_{key}": value for key, value in found.items()}
    example = {
        "answer": other,
        "confidence": 0.6,
        "distance": 2 * (index % 4 + 1) / 255,
        "stage": "search",
        "queries_to_break": queries,
        "total_at_break": 20 * (index + 1),
        "file": f"adversarial/{index % 4}.png",
    }
    return {
        "id": str(index),
        "label": label,
        "target": None,
        "status": status,
        "queries": queries + 1 if status == "broken" else 100 * (status == "held") + 1,
        "clean_answer": other if status == "misclassified" else label,
        "original": f"original/{index % 4}.png",
        **(example if status == "broken" else dict.fromkeys(example)),
    }
