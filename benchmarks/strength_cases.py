"""The models, images and threats on which attacks are compared."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from feint.images import Fit, read_images
from feint.threat import Floats, Ints, Pixels, Threat

Model = Callable[[Floats], Floats]
"""From float NCHW in [0, 1] to logits."""


@dataclass(frozen=True)
class Case:
    data: str
    model: str
    access: str
    norm: str
    eps: str
    targeted: bool = False

    @property
    def threat(self) -> Threat:
        return Threat.parse(self.norm, self.eps, targeted=self.targeted)

    def describe(self) -> str:
        access = "labels" if self.access == "label" else "scores"
        goal = "targeted" if self.targeted else "untargeted"
        return f"{access}, {'L∞' if self.norm == 'linf' else 'L2'} {self.eps}, {goal}"


CASES = {
    "mnist-label": Case("mnist", "mnist_c", "label", "linf", "76/255"),
    "mnist-label-targeted": Case("mnist", "mnist_c", "label", "linf", "76/255", targeted=True),
    "mnist-label-l2": Case("mnist", "mnist_c", "label", "l2", "1.85"),
    "mnist-scores-targeted": Case("mnist", "mnist_c", "scores", "linf", "76/255", targeted=True),
    "mnist-scores-l2": Case("mnist", "mnist_c", "scores", "l2", "1.85"),
    "cifar-label": Case("cifar10", "cifar10_resnet32", "label", "linf", "8/255"),
    "cifar-label-targeted": Case("cifar10", "cifar10_resnet32", "label", "linf", "8/255", targeted=True),
    "cifar-scores": Case("cifar10", "cifar10_resnet32", "scores", "linf", "8/255"),
    "cifar-scores-targeted": Case("cifar10", "cifar10_resnet32", "scores", "linf", "8/255", targeted=True),
    "gtsrb-label": Case("gtsrb", "gtsrb_cnn", "label", "linf", "8/255"),
    "mnist-scores": Case("mnist", "mnist_c", "scores", "linf", "76/255"),
    "zoo-label": Case("mnist", "mnist-8", "label", "linf", "38/255"),
    "verix-label": Case("mnist", "mnist_verix_10x2_nhwc", "label", "linf", "12/255"),
    "robust-scores": Case("mnist", "mnist_robust", "scores", "linf", "76/255"),
    "resnet20-scores": Case("cifar10", "cifar10_resnet20", "scores", "linf", "8/255"),
}


@dataclass(frozen=True)
class Trial:
    """A case with its model and images loaded. `goals` are the classes to reach, or else to leave."""

    case: Case
    model: Model
    classes: int
    images: Pixels
    labels: Ints
    goals: Ints
    pool: Path

    def with_bound(self, eps: str) -> "Trial":
        return replace(self, case=replace(self.case, eps=eps))


def load_trial(case: Case, data: Path, models: Path, count: int) -> Trial:
    """The first `count` test images that the model gets right. A target is the next class."""
    model = _open_model(models / f"{case.model}.onnx")
    pixels, labels = _read_test_set(data / case.data / "test.parquet")
    right: list[int] = []
    for first in range(0, len(pixels), count):
        logits = model(pixels[first : first + count] / np.float32(255))
        right += (first + np.flatnonzero(logits.argmax(1) == labels[first : first + count])).tolist()
        if len(right) >= count:
            break
    else:
        raise SystemExit(f"{case.model} gets only {len(right)} of the test images right; lower --images")
    rows, classes = right[:count], logits.shape[1]
    goals = (labels[rows] + 1) % classes if case.targeted else labels[rows]
    return Trial(case, model, classes, pixels[rows], labels[rows], goals, data / case.data / "pool.parquet")


@cache
def _read_test_set(path: Path) -> tuple[Pixels, Ints]:
    images = read_images(path, fit=Fit())
    return images.pixels, images.labels


def _open_model(path: Path) -> Model:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(path, options)
    (fed,) = session.get_inputs()

    def logits(batch: Floats) -> Floats:
        # Grey images need only a reshape to be NHWC.
        parts = np.split(batch, len(batch)) if fed.shape[0] == 1 else [batch]
        return np.concatenate([session.run(None, {fed.name: part.reshape(-1, *fed.shape[1:])})[0] for part in parts])

    return logits
