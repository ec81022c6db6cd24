"""The models, images and threats on which attacks are compared."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import onnxruntime

from feint.images import Fit, read_images
from feint.report.text import NORMS
from feint.store import write_atomically
from feint.targets import ModelOptions, open_surrogate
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
    images: int = 200
    budget: int = 200
    """The mean number of queries for each image."""
    pool: bool = True
    withheld: str | None = None
    """Public weights that the attacker may not use."""

    @property
    def threat(self) -> Threat:
        return Threat.parse(self.norm, self.eps, targeted=self.targeted)

    def describe(self) -> str:
        access = "labels" if self.access == "label" else "scores"
        return f"{access}, {NORMS[self.norm]} {self.eps}{', targeted' * self.targeted}{', no pool' * (not self.pool)}"


_VIT, _EFFICIENTNET = "vit_tiny_patch16_224.augreg_in21k_ft_in1k", "efficientnet_b0.ra_in1k"
CASES = {
    "tuned-scores": Case("waste", "waste_convnext", "scores", "linf", "2/255", images=50),
    "tuned-label": Case("waste", "waste_vit", "label", "linf", "2/255", images=50),
    "tuned-private": Case(
        "waste", "waste_convnext", "scores", "linf", "4/255", images=50, withheld="convnext_atto.d2_in1k"
    ),
    "photos-label": Case("photos", f"timm:{_VIT}", "label", "linf", "4/255", images=40, pool=False, withheld=_VIT),
    "photos-targeted": Case(
        "photos", f"timm:{_EFFICIENTNET}", "scores", "linf", "8/255", True, 30, pool=False, withheld=_EFFICIENTNET
    ),
    "robust-label": Case("cifar10", "cifar10_resnet4b", "label", "linf", "8/255"),
    "robust-scores": Case("cifar10", "cifar10_vit_pgd", "scores", "linf", "4/255"),
    "no-pool-label": Case("cifar10", "cifar10_tiniest", "label", "linf", "4/255", images=100, pool=False),
    "few-pixels": Case("cifar10", "cifar10_resnet32", "scores", "l0", "5", images=100, budget=100),
    "sticker": Case("gtsrb", "gtsrb_cnn", "scores", "patch", "6", images=100, budget=100),
    "mnist-label": Case("mnist", "mnist_c", "label", "linf", "76/255", budget=40),
    "mnist-label-targeted": Case("mnist", "mnist_c", "label", "linf", "76/255", targeted=True),
    "mnist-label-l2": Case("mnist", "mnist_c", "label", "l2", "1.85", budget=250),
    "mnist-scores": Case("mnist", "mnist_c", "scores", "linf", "76/255"),
    "mnist-scores-targeted": Case("mnist", "mnist_c", "scores", "linf", "76/255", targeted=True),
    "mnist-scores-l2": Case("mnist", "mnist_c", "scores", "l2", "1.85"),
    "cifar-label": Case("cifar10", "cifar10_resnet32", "label", "linf", "8/255", budget=110),
    "cifar-label-targeted": Case("cifar10", "cifar10_resnet32", "label", "linf", "8/255", targeted=True, budget=250),
    "cifar-scores": Case("cifar10", "cifar10_resnet32", "scores", "linf", "8/255", budget=45),
    "cifar-scores-targeted": Case("cifar10", "cifar10_resnet32", "scores", "linf", "8/255", targeted=True, budget=150),
    "gtsrb-label": Case("gtsrb", "gtsrb_cnn", "label", "linf", "8/255", budget=150),
    "zoo-label": Case("mnist", "mnist-8", "label", "linf", "38/255", images=100),
    "zoo-label-wide": Case("mnist", "mnist-8", "label", "linf", "56/255", images=100),
    "verix-label": Case("mnist", "mnist_verix_10x2_nhwc", "label", "linf", "12/255", images=100),
    "fgsm-scores": Case("mnist", "mnist_fast_fgsm", "scores", "linf", "0.33", images=100),
    "trades-label": Case("mnist", "mnist_trades", "label", "linf", "0.38", images=100),
    "resnet20-scores": Case("cifar10", "cifar10_resnet20", "scores", "linf", "8/255", images=100),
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
    pool_file: Path | None
    file: Path

    @cached_property
    def pool(self) -> Pixels | None:
        """NHWC, and without the labels that its file has."""
        return self.pool_file and read_images(self.pool_file, fit=Fit()).pixels.transpose(0, 2, 3, 1)

    def with_bound(self, eps: str) -> Trial:
        return replace(self, case=replace(self.case, eps=eps))


def load_trial(case: Case, data: Path, models: Path, count: int) -> Trial:
    """The first `count` test images that the model gets right. A target is the next class."""
    file = (
        _exported(case.model.removeprefix("timm:")) if case.model.startswith("timm:") else models / f"{case.model}.onnx"
    )
    model, (pixels, labels) = _open_model(file), _read_test_set(data / case.data)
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
    pool = data / case.data / "pool.parquet" if case.pool else None
    return Trial(case, model, classes, pixels[rows], labels[rows], goals, pool, file)


@cache
def _read_test_set(folder: Path) -> tuple[Pixels, Ints]:
    """Its `test.parquet`, or else its labelled photographs at 224 px."""
    if (table := folder / "test.parquet").exists():
        images = read_images(table, fit=Fit())
    else:
        images = read_images(folder, fit=Fit(3, (224, 224), resize=True, interpolation="bicubic"))
    return images.pixels, images.labels


def _exported(name: str) -> Path:
    """A timm model as an ONNX file that takes [0, 1]."""
    from feint.hardening.export import exported

    if not (file := Path(tempfile.gettempdir()) / f"feint-benchmark-{name}.onnx").exists():
        _, module = open_surrogate(f"timm:{name}", shape := (3, 224, 224), ModelOptions(device="cpu"))
        write_atomically(file, exported(module, shape, name))
    return file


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
