"""One hardening in its folder: the old model's audit, the training, the new model's audit, and the verdict."""

import json
import math
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import filelock
import numpy as np
import safetensors.torch

from feint import ranks
from feint.auditing.api import audit
from feint.auditing.progress import display
from feint.errors import InputError, OutOfTime
from feint.hardening.export import exported, with_new_weights
from feint.hardening.training import AdversarialTraining, Labelled, Progress
from feint.images import ImageSet, Shape, read_images
from feint.images.photos import RealPath
from feint.images.pipeline import Pipeline
from feint.oracle.pending import digests_of
from feint.report import write_report
from feint.report.outcomes import has_finished_reference
from feint.report.paired import differences
from feint.runs import Result
from feint.store import Store, write_atomically
from feint.targets import ModelOptions, open_target
from feint.targets.onnx_module import OnnxModule
from feint.targets.onnx_target import OnnxTarget
from feint.targets.surrogate import Surrogate, own_copy
from feint.targets.torch_target import TorchTarget
from feint.threat import Ints, Threat
from feint.whitebox.replica import Replica

_FEWEST_IMAGES = 50
_AUDITED, _HELD_BACK = (20, 0.07, 200), (16, 0.04, 200)
"""The fewest images, their share of the set, and the most."""
_QUERIES_PER_IMAGE = 40
"""The white-box reference decides. These are enough to notice gradients that training has masked."""


@dataclass(frozen=True)
class Recipe:
    norm: str
    eps: str
    clean_share: float
    effort: float
    seed: int


@dataclass(frozen=True)
class Hardening:
    """`before` and `after` are the two audits. Where `max_time` stopped the work, it is not `complete`."""

    path: Path
    complete: bool
    improved: bool
    verdict: str
    before: Result | None = None
    after: Result | None = None

    @property
    def model(self) -> Path:
        return self.path / "model.onnx"

    @property
    def weights(self) -> Path:
        """A state dict for the user's own network. An ONNX model has none."""
        return self.path / "weights.safetensors"

    @property
    def report(self) -> Path:
        return self.path / "comparison.html"


@dataclass
class Job:
    model: Any
    options: ModelOptions
    recipe: Recipe
    out: Path
    deadline: float
    progress: bool
    pictures: bool

    def run(self, training: tuple[Any, Any], test: tuple[Any, Any] | None, limit: int | None) -> Hardening:
        """Each pair is images and their labels. Under torchrun all ranks train, and rank 0 alone audits and writes."""
        with closing(open_target(self.model, self.options)) as target, ExitStack() as stack:
            if not isinstance(target, OnnxTarget | TorchTarget):
                raise InputError(
                    f"{target.name} gives no gradients, so it cannot be trained; give its ONNX file or module"
                )
            read = partial(read_images, class_names=target.audited_names, seed=self.recipe.seed, tag=target.choice.tag)
            images = _labelled(read(*training, fit=target.fit, limit=limit), _FEWEST_IMAGES)
            like = replace(target.fit, channels=images.shape[0], size=images.shape[1:])
            tested = test and _labelled(read(*test, fit=like, limit=_AUDITED[2]), 1)
            audited, held_back, trained = _split(images, self.recipe.seed, own_audit=not tested)
            tested = tested or _part(images, audited)
            target.prepare(images.shape)
            identity = {"model": target.digest, "images": images.digest(), "test images": tested.digest()}
            identity |= {"options": repr(replace(self.options, device="", offline=False)), **asdict(self.recipe)}
            ranks.agreed(lambda: self._claim(identity, target, stack))
            replica = Replica.of(target, images.pixels[:4], RealPath(), Pipeline(), gives_logits=False)
            module = cast(Surrogate, own_copy(replica.module))
            if not (self.out / "checkpoint").exists():
                self._as_onnx(target, module, images.shape)  # a failure here should not come after the training
            fed = {key: value for key, value in asdict(self.options).items() if key != "class_names"}
            fed |= {"size": None, "classes": self.options.class_names}
            try:
                before = ranks.alone(lambda: self._audit(self.model, tested, "before", fed))
                columns = _columns(replica, before, tested, images)
                parts = (Labelled(images.pixels[rows], columns[rows]) for rows in (trained, held_back))
                self._train(module, *parts)
                return ranks.alone(lambda: self._conclude(target, module, tested, before))
            except OutOfTime:
                return Hardening(self.out, False, False, "--max-time stopped the work. The same command carries on.")

    def _claim(self, identity: dict[str, Any], target: OnnxTarget | TorchTarget, stack: ExitStack) -> None:
        file = self.out / "harden.json"
        try:
            if (
                not file.exists()
                and self.out.exists()
                and any(entry.name != "harden.lock" for entry in self.out.iterdir())
            ):
                raise InputError(f"{self.out} exists and is not from feint harden; choose another --out")
            self.out.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(self.out / "harden.lock").acquire(blocking=False))
            # A folder in which nothing has been trained has nothing to lose but an audit, which guards itself.
            saved = json.loads(file.read_bytes()) if (self.out / "checkpoint").exists() else identity
            if changed := [part for part, value in identity.items() if saved.get(part) != value]:
                raise InputError(f"{self.out} holds work with different {', '.join(changed)}; choose another --out")
            if isinstance(target, OnnxTarget) and target.path.resolve().is_relative_to(self.out.resolve()):
                raise InputError(f"{target.name} is inside --out, where it would be replaced; choose another --out")
            write_atomically(file, json.dumps(identity, indent=1).encode())
        except filelock.Timeout:
            raise InputError(f"another feint harden is running in {self.out}") from None
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use {self.out} as --out: {error}") from error

    def _audit(self, model: Any, images: ImageSet, name: str, fed: dict[str, Any]) -> Result:
        recipe, left = self.recipe, self.deadline - time.monotonic()
        result = audit(
            model,
            images.pixels.transpose(0, 2, 3, 1),
            images.labels,
            out=self.out / name,
            attack="square",
            norm=recipe.norm,
            eps=recipe.eps,
            budget=_QUERIES_PER_IMAGE * len(images),
            max_time=None if math.isinf(left) else f"{max(left, 1):.1f}",
            seed=recipe.seed,
            report_images=self.pictures,
            progress=self.progress,
            **fed,
        )
        if absent := result.data["white_box_absent"]:
            raise InputError(absent)
        if result.data["stopped"] == "time" or not has_finished_reference(result):
            raise OutOfTime
        return result

    def _train(self, module: Surrogate, trained: Labelled, held_back: Labelled) -> None:
        recipe, store = self.recipe, Store(self.out / "checkpoint")
        settings: dict[str, Any] = {"clean_share": recipe.clean_share, "effort": recipe.effort, "seed": recipe.seed}
        training = AdversarialTraining(
            module, Threat.parse(recipe.norm, recipe.eps), trained, held_back, store, **settings
        )
        with display(enabled=self.progress and not ranks.rank()) as bar:
            task = bar.add_task("training", total=1)

            def tick(progress: Progress) -> None:
                latest = "".join(
                    f": {check['clean']:.0%} clean, {check['robust']:.0%} robust" for check in progress.checks[-1:]
                )
                bar.update(task, completed=progress.share, description=f"training{latest}")
                if ranks.agreed(lambda: time.monotonic() > self.deadline):
                    raise OutOfTime

            training.run(tick)

    def _as_onnx(self, target: OnnxTarget | TorchTarget, module: Surrogate, shape: Shape) -> bytes:
        if isinstance(target, OnnxTarget):
            return with_new_weights(target, cast(OnnxModule, module.network), shape)
        if next(module.parameters(), None) is None:
            raise InputError(f"{target.name} has no parameters to train")
        return exported(module, shape, target.name)

    def _conclude(
        self, target: OnnxTarget | TorchTarget, module: Surrogate, tested: ImageSet, before: Result
    ) -> Hardening:
        done, own_graph = Hardening(self.out, True, False, "", before), isinstance(target, OnnxTarget)
        if not done.model.exists():
            if not own_graph:
                weights = {key: value.cpu().clone().contiguous() for key, value in module.network.state_dict().items()}
                write_atomically(done.weights, safetensors.torch.save(weights))
            write_atomically(done.model, self._as_onnx(target, module.requires_grad_(False), tested.shape))
        fed: dict[str, Any] = {"device": self.options.device, "classes": before.data["model"]["class_names"]}
        if own_graph:
            fed |= {
                "classes": self.options.class_names,
                "output": self.options.output,
                "threshold": self.options.threshold,
            }
        try:
            after = self._audit(done.model, tested, "after", fed)
        except InputError as refusal:
            return replace(done, verdict=f"Robustness did not improve, since the new model fails its audit: {refusal}")
        write_report([before, after], done.report, pictures=self.pictures)
        found = differences(before, after)
        robustness, clean = found.robustness[0], found.parts[0]
        finding = "The new model is more robust" if robustness.direction > 0 else "Robustness did not really improve"
        verdict = f"{finding}. {robustness}. Clean accuracy went from {clean.before} to {clean.after}."
        return replace(done, improved=robustness.direction > 0, verdict=verdict, after=after)


def _labelled(images: ImageSet, fewest: int) -> ImageSet:
    if images.labels is None:
        raise InputError("hardening needs labelled images")
    if len(images) < fewest:
        raise InputError(f"hardening needs at least {fewest} images, and does far better with thousands")
    return images


def _split(images: ImageSet, seed: int, *, own_audit: bool) -> list[Ints]:
    """The rows to audit, to hold back and to train on. No copy of an audited image is trained on."""
    _, groups = np.unique(digests_of(images.pixels), return_inverse=True)
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    audited, held = (int(np.clip(share * len(firsts), fewest, most)) for fewest, share, most in (_AUDITED, _HELD_BACK))
    kept = np.random.default_rng(seed).permutation(firsts)[: own_audit * audited + held]
    if not len(trained := np.flatnonzero(~np.isin(groups, groups[kept]))):
        raise InputError("hardening needs more images that differ from each other")
    return [np.sort(kept[held:]), kept[:held], trained]


def _part(images: ImageSet, rows: Ints) -> ImageSet:
    assert images.labels is not None
    return ImageSet(images.pixels[rows], [images.ids[row] for row in rows.tolist()], images.labels[rows])


def _columns(replica: Replica, before: Result, tested: ImageSet, images: ImageSet) -> Ints:
    """Each image's label as a place among the network's logits."""
    rows = [row for row, image in enumerate(before.images) if image["clean_answer"] is not None][:32]
    answers = np.array([before.images[row]["clean_answer"] for row in rows])
    columns = replica.columns(replica.logits(tested.pixels[rows]), answers)
    assert images.labels is not None
    if unknown := set(images.labels.tolist()) - columns.keys():
        raise InputError(f"the images have class {min(unknown)}, which the model lacks")
    return np.array([columns[label] for label in images.labels.tolist()])
