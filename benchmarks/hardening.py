"""Measure `feint harden`: on three models, beside ART's fastest trainer, and beside other methods of training."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
import torchattacks
from speed_tables import Row, Sources, keep_and_print, timed
from torch.nn import functional

import feint
from feint.hardening.training import AdversarialTraining
from feint.images import Fit, ImageSet, read_images
from feint.surrogates.training import match_labels
from feint.targets import ModelOptions, open_surrogate
from feint.targets.surrogate import own_copy
from feint.threat import WHITE, Threat


@dataclass(frozen=True)
class Subject:
    model: str
    data: str
    eps: str
    training: str = "train.parquet"
    attacked: int = 500
    steps: int = 50
    """Of APGD, on the first `attacked` of the shuffled test images."""

    def file(self, sources: Sources) -> Path:
        return sources.models / f"{self.model}.onnx"

    def images(self, sources: Sources, name: str) -> ImageSet:
        return read_images(sources.data / self.data / name, fit=Fit())

    def module(self, sources: Sources, file: Path) -> torch.nn.Module:
        return open_surrogate(file, self.images(sources, "test.parquet").shape, ModelOptions(device="cpu"))[1]

    def measure(self, sources: Sources, module: torch.nn.Module) -> Row:
        """Clean accuracy on every test image, and robust accuracy by torchattacks' APGD."""
        test = self.images(sources, "test.parquet")
        order = np.random.default_rng(0).permutation(len(test))
        images, labels = torch.from_numpy(test.pixels[order]) / WHITE, torch.from_numpy(test.labels[order])
        attack = torchattacks.APGD(module.eval(), eps=Threat.parse("linf", self.eps).eps, steps=self.steps, seed=0)
        parts = (each[: self.attacked].split(25) for each in (images, labels))
        examples = torch.cat(list(map(attack, *parts, strict=True)))

        def accuracy(batch: torch.Tensor) -> str:
            with torch.no_grad():
                answers = torch.cat([module(part).argmax(1) for part in batch.split(25)])
            return f"{(answers == labels[: len(batch)]).float().mean():.1%}"

        return {"Clean": accuracy(images), "Robust, APGD": accuracy(examples)}

    def harden(self, sources: Sources, effort: float = 1) -> Row:
        """The time includes reading the images and both audits."""
        folder = sources.data / self.data
        options = {"test": folder / "test.parquet", "eps": self.eps, "effort": effort, "device": "cpu"}
        with tempfile.TemporaryDirectory() as out:
            seconds, done = timed(partial(feint.harden, self.file(sources), folder / self.training, out=out, **options))
            reference = f"{done.after.data['white_box']['robust_accuracy']:.1%}"
            measured = self.measure(sources, self.module(sources, done.model))
        return measured | {"Robust, feint": reference, "Seconds": f"{seconds:.0f}"}


MNIST = Subject("mnist_c", "mnist", "0.3", "train-images-idx3-ubyte.gz", steps=100)
RESNET = Subject("cifar10_resnet20", "cifar10", "2/255", steps=20)
CONVNEXT = Subject("waste_convnext", "waste", "2/255", attacked=100, steps=20)
_SHORT = 0.15
_ART_EPOCHS, _ART_RATE_FACTORS = 3, (1, 0.1)
_TRADES_WEIGHT, _AVERAGED_SHARE = 3, 0.15


class _OneStep(AdversarialTraining):
    step_counts = (1,)


class _Pgd(AdversarialTraining):
    step_counts = (6,)


class _Trades(_OneStep):
    """The loss of Zhang et al. (2019), on the same examples."""

    def _passes_for(self, steps: int) -> float:
        return super()._passes_for(steps) + 3

    def _update(self, trainer, share_of_rate):
        samples = self._draw()
        clean, attacked = (trainer.forward(each.images).log_softmax(1) for each in (samples, self._attacked(samples)))
        drift = functional.kl_div(attacked, clean, log_target=True, reduction="batchmean")
        trainer.descend(match_labels(clean, samples) + _TRADES_WEIGHT * drift, self._rate * share_of_rate)


class _Averaged(_OneStep):
    """A moving average of the weights at a steady learning rate, in place of a falling rate."""

    def run(self, tick):
        self._average = [weight.detach().clone() for weight in self._network.parameters()]
        super().run(tick)
        for weight, average in zip(self._network.parameters(), self._average, strict=True):
            weight.data.copy_(average)

    def _update(self, trainer, share_of_rate):
        super()._update(trainer, min(1, 10 * self.progress.share + 0.01))
        for weight, average in zip(self._network.parameters(), self._average, strict=True):
            average.lerp_(weight.detach(), self._batch * self._passes_for(1) / self._passes / _AVERAGED_SHARE)


def methods(sources: Sources) -> Iterator[Row]:
    """All with the same arithmetic."""
    trainings = {"feint": AdversarialTraining, "one step": _OneStep, "PGD, 6 steps": _Pgd}
    for name, training in (trainings | {"TRADES": _Trades, "weight averaging": _Averaged}).items():
        with patch("feint.hardening.job.AdversarialTraining", training):
            yield {"Method": name} | replace(RESNET, steps=10).harden(sources, _SHORT)


def beside_art(sources: Sources) -> Iterator[Row]:
    """ART fixes its learning rate for training from nothing, so it also gets a tenth of that."""
    from art.defences.trainer import AdversarialTrainerFBFPyTorch
    from art.estimators.classification import PyTorchClassifier

    training = RESNET.images(sources, RESNET.training)
    for factor in _ART_RATE_FACTORS:
        torch.manual_seed(0)
        module = own_copy(RESNET.module(sources, RESNET.file(sources))).requires_grad_()
        optimiser = torch.optim.SGD(module.parameters(), momentum=0.9, weight_decay=5e-4)
        (group,) = optimiser.param_groups
        optimiser.register_step_pre_hook(lambda *_, group=group, factor=factor: group.update(lr=factor * group["lr"]))
        classifier = PyTorchClassifier(
            module, torch.nn.CrossEntropyLoss(), training.shape, 10, optimiser, clip_values=(0, 1), device_type="cpu"
        )
        trainer = AdversarialTrainerFBFPyTorch(classifier, eps=Threat.parse("linf", RESNET.eps).eps)
        images, labels = training.pixels / np.float32(WHITE), np.eye(10, dtype=np.float32)[training.labels]
        seconds, _ = timed(partial(trainer.fit, images, labels, nb_epochs=_ART_EPOCHS))
        name = f"ART, {_ART_EPOCHS} epochs, {factor} of its rate"
        yield {"Trainer": name} | RESNET.measure(sources, module) | {"Seconds": f"{seconds:.0f}"}
    yield {"Trainer": f"`feint harden --effort {_SHORT}`"} | RESNET.harden(sources, _SHORT)


def _whole(subject: Subject, sources: Sources) -> Iterator[Row]:
    yield {"Model": f"`{subject.model}`, {subject.eps}"} | subject.harden(sources)


if __name__ == "__main__":
    parts = {
        name: partial(_whole, each) for name, each in (("mnist", MNIST), ("resnet", RESNET), ("convnext", CONVNEXT))
    }
    keep_and_print(__doc__, parts | {"art": beside_art, "methods": methods}, "hardening.json")
