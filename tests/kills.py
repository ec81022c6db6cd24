"""Runs `feint audit` as a process on a toy model that keeps a tally on disk, and signals it mid-run."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from toys import Toy

# The signal comes from inside the model: at once, or from a timer, which lands anywhere in the audit.
MODEL = """
import os, sys, threading
sys.path.insert(0, {tests!r})
from toys import Toy

toy = Toy()
number, after, delay = map(float, os.environ.get("SIGNAL_AFTER", "0 inf 0").split())


def predict(batch):
    global after
    with open({tally!r}, "ab", buffering=0) as tally:
        tally.write(b"." * len(batch))
    logits = toy(batch)
    if toy.count >= after:
        after, arguments = float("inf"), (os.getpid(), int(number))
        threading.Timer(delay, os.kill, arguments).start() if delay else os.kill(*arguments)
    return logits
"""


class Bench:
    def __init__(self, folder, *options, images=12):
        self.folder, self.run, self.tally = folder, folder / "run", folder / "tally"
        self.images, self.labels = Toy().images(images)
        np.savez(folder / "images.npz", x=self.images, y=self.labels)
        np.savez(folder / "pool.npz", x=Toy().images(400, seed=2)[0])
        (folder / "model.py").write_text(MODEL.format(tests=str(Path(__file__).parent), tally=str(self.tally)))
        self.command = [sys.executable, "-m", "feint", "audit", "model.py:predict", "images.npz", "--out", "run"]
        self.command += map(str, options)

    def audit(self, environment=None, **options):
        return subprocess.run(self.command, cwd=self.folder, env=environment, capture_output=True, text=True, **options)

    def checked_result(self):
        """The result, once its ledger and its examples have been checked from outside."""
        result = json.loads((self.run / "result.json").read_text())
        queries, toy = result["queries"], Toy()
        assert queries["total"] - queries["uncertain"] <= self.tally.stat().st_size <= queries["total"]
        assert sum(queries["by_stage"].values()) == queries["total"] <= queries["budget"]
        for row in result["images"]:
            if row["status"] == "broken":
                example, index = np.asarray(Image.open(self.run / row["file"])), int(row["id"])
                assert np.abs(example / 255 - self.images[index] / 255).max() <= result["threat"]["eps"] + 1e-6
                assert toy(example.transpose(2, 0, 1)[None].astype(np.float32) / 255).argmax() != self.labels[index]
        return result
