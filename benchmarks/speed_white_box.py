"""The white-box reference beside torchattacks, and beside AutoAttack's published figures, in CPU seconds."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speed_tables import Row, Sources
from strength_cases import Case, load_trial

import feint
from feint.images import Fit, read_images
from feint.images.photos import RealPath
from feint.images.pipeline import Pipeline
from feint.targets import ModelOptions, open_target
from feint.threat import WHITE
from feint.whitebox.replica import Replica

_CASES = (
    Case("mnist", "mnist_fast_fgsm", "scores", "linf", "76/255"),
    Case("mnist", "mnist_trades", "scores", "linf", "76/255"),
    Case("cifar10", "cifar10_resnet4b", "scores", "linf", "8/255"),
    Case("cifar10", "cifar10_vit_pgd", "scores", "linf", "4/255"),
)
_PUBLISHED = {"mnist_trades": "92.81%", "mnist_fast_fgsm": "82.93%"}
"""From the table of fra31/auto-attack: all 10,000 test images, at 0.3."""


def _cpu_timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def _reference(model: Path, pixels: np.ndarray, labels: np.ndarray, eps: str) -> tuple[float, dict]:
    """What the reference adds to an audit that has no budget for an attack, and its figures."""
    options = {"eps": eps, "attack": "square", "budget": len(pixels), "device": "cpu", "report_images": False}
    audit = partial(feint.audit, model, pixels.transpose(0, 2, 3, 1), labels, progress=False, **options)
    without = min(_cpu_timed(partial(audit, white_box=False))[0] for _ in range(2))
    seconds, result = _cpu_timed(audit)
    return seconds - without, result.data["white_box"]


def beside_torchattacks(sources: Sources) -> Iterator[Row]:
    """The peers attack feint's own copy of the model, all the images at once, and may return float pixels."""
    import torchattacks

    for case in _CASES:
        trial, path = load_trial(case, sources.data, sources.models, 200), sources.models / f"{case.model}.onnx"
        module = Replica.of(
            open_target(path, ModelOptions(device="cpu")), trial.images, RealPath(), Pipeline(), gives_logits=True
        ).module
        seconds, figures = _reference(path, trial.images, trial.labels, case.eps)
        row = {"Model": f"`{case.model}`, {case.eps}", "feint": f"{figures['broken']} in {seconds:.1f} s"}
        images, labels = torch.from_numpy(trial.images) / WHITE, torch.from_numpy(trial.labels)
        settings = {"eps": case.threat.eps, "seed": 0}
        apgd = [attack(module, steps=100, **settings) for attack in (torchattacks.APGD, torchattacks.APGDT)]
        peers = {
            "APGD-CE + APGD-T": torchattacks.MultiAttack(apgd),
            "AutoAttack": torchattacks.AutoAttack(module, **settings),
        }
        for name, attack in peers.items():
            seconds, examples = _cpu_timed(partial(attack, images, labels))
            row[name] = f"{int((module(examples).argmax(1) != labels).sum())} in {seconds:.1f} s"
        yield row


def beside_published(sources: Sources) -> Iterator[Row]:
    images = read_images(sources.data / "mnist" / "test.parquet", fit=Fit())
    for model, published in _PUBLISHED.items():
        seconds, figures = _reference(
            sources.models / f"{model}.onnx", images.pixels[:2000], images.labels[:2000], "0.3"
        )
        low, high = figures["robust_accuracy_interval"]
        robust = f"{figures['robust_accuracy']:.2%} ({100 * low:.1f}–{100 * high:.1f})"
        yield {"Model": f"`{model}`", "feint": robust, "Seconds": f"{seconds:.0f}", "AutoAttack, published": published}
