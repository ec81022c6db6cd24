"""An audit with its inputs read and checked, before any query."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from feint.attacks import Attack
from feint.auditing.goals import check_goal
from feint.errors import InputError
from feint.images import ImageSet
from feint.images.photos import Photos, RealPath, WorkingCopies
from feint.images.pipeline import Pipeline
from feint.runs import Result
from feint.runs.gate import Mode
from feint.service import Allowance
from feint.targets import ModelOptions, Target
from feint.targets.http import Remote
from feint.threat import Access, Threat

if TYPE_CHECKING:
    from torch import nn

_FAR_LARGER = 1.5


@dataclass(frozen=True)
class Plan:
    """`bound` and `goal` are `--eps` and `--target` as written. `access` and `classes` may wait for an answer."""

    target: Target
    model_options: ModelOptions
    images: ImageSet
    images_name: str
    path: RealPath
    jpeg_quality: int | None
    """Of uploads."""
    pool: ImageSet | None
    pool_photos: Photos | None
    """Where `pool` has only working copies."""
    surrogates: list[tuple[str, nn.Module]]
    surrogate_digests: list[str]
    threat: Threat
    bound: str
    goal: str | int | None
    access: Access | None
    attack: Attack
    classes: int | None
    class_names: list[str] | None
    budget: int
    deadline: float
    seed: int
    sample_seed: int
    command: str | None
    call: str | None
    """How the audit was started from Python, where there is no `command`."""
    started: float
    confirm: tuple[int, int]
    """A random model's success must fool it in k of n repeats."""
    progress: bool
    report_images: bool
    white_box: bool
    fail_under: float | None
    gate: Mode
    earlier_run: Result | None
    """`--baseline`."""

    @property
    def allowance(self) -> Allowance:
        allowance = Allowance.of(int(self.budget), len(self.images))
        return replace(allowance, resumes=0) if self.target.digest else allowance

    @property
    def upload(self) -> str | None:
        return None if self.jpeg_quality is None else f"jpeg:{self.jpeg_quality}"

    @property
    def remaining_steps(self) -> Pipeline:
        """What still happens to a query, as far as is known. JPEG on a far larger photograph leaves little trace."""
        steps, copies = self.path.pipeline + Pipeline.parse(self.upload), self.path.copies
        if not copies:
            return steps
        enlargement = np.median([min(size) for size in copies.photos.sizes]) / min(self.images.shape[1:])
        kinds = [step.kind for step in self.path.pipeline.steps]
        return steps.compression if enlargement < _FAR_LARGER or kinds[-1:] == ["jpeg"] else Pipeline()

    def seen_through(self, view: Pipeline) -> Plan:
        """The same audit, with other working copies of its photographs."""
        assert self.path.copies
        copies, pool = WorkingCopies(self.path.copies.photos, view), self.pool
        if pool and self.pool_photos:
            pool = replace(pool, pixels=self.pool_photos.seen_through(view))
        return replace(
            self, images=replace(self.images, pixels=copies.pixels), path=replace(self.path, copies=copies), pool=pool
        )

    def check(self) -> None:
        if self.budget < len(self.images):
            raise InputError(
                f"--budget {self.budget} is the total, and the clean check alone needs {len(self.images)} queries;"
                " raise it, or audit fewer images with --limit"
            )
        check_goal(self.goal, self.images.targets, self.class_names)
        if self.earlier_run:
            self._refuse_unlike(self.earlier_run)

    def _refuse_unlike(self, earlier: Result) -> None:
        threat = earlier.data["threat"]
        same = {
            "images (see --limit and --sample-seed)": earlier.data["data"]["digest"] == self.images.digest(),
            "--norm": threat["norm"] == self.threat.norm,
            "--eps": threat["eps"] == self.threat.eps and (threat["bound"] == "min") == self.threat.minimise,
            "--target": threat["target"] == (None if self.goal is None else str(self.goal)),
            "--mask": threat.get("mask_digest") == self.threat.mask_digest,
            "--pipeline": threat.get("pipeline") == (str(self.path.pipeline) or None),
            "--upload": threat.get("upload") == self.upload,
        }
        if unlike := [part for part, alike in same.items() if not alike]:
            raise InputError(f"--baseline {earlier.path} cannot be compared: it has other {', '.join(unlike)}")

    def identity(self) -> dict[str, Any]:
        """All that must stay the same when a run is resumed."""
        threat, fed = self.threat, self.model_options
        return {
            "model": self.target.digest or self.target.name,
            "preprocessing": [fed.layout, fed.scale, fed.mean, fed.std],
            "channel order": fed.channel_order,
            "resizing": self.target.fit.library and "by the model's library",
            "reading of the output": [fed.output, fed.threshold, self.confirm],
            "image set": self.images.digest(),
            "threat": [threat.norm, threat.eps, threat.minimise, str(self.goal), self.access, threat.mask_digest],
            "--pipeline": str(self.path.pipeline) or None,
            "--upload": self.upload,
            "own sizes": bool(self.path.copies) or None,
            "attack": [self.attack.name, self.attack.described()["settings"]],
            "pool": self.pool.digest() if self.pool else None,
            "list of surrogates": [name for name, _ in self.surrogates],
            "surrogates' weights": self.surrogate_digests,
            "seed": int(self.seed),
        }


def surrogate_digest(given: Any, module: nn.Module) -> str:
    """Of the file where there is one, since a later release may convert it differently."""
    if isinstance(given, str | Path) and (file := Path(given).expanduser()).is_file():
        return xxhash.xxh3_128_hexdigest(file.read_bytes())
    import torch

    digest = xxhash.xxh3_128()
    for weight in module.state_dict().values():
        if isinstance(weight, torch.Tensor):
            digest.update(weight.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def share_class_names(target: Target, cases: ImageSet, names: list[str] | None) -> ImageSet:
    """A server may answer with names. Where it always does, two classes of one name are one class."""
    if not names or not isinstance(target, Remote):
        return cases
    target.class_names = names
    if not target.answers_by_name or cases.labels is None or cases.labels.max() >= len(names):
        return cases
    _, first, inverse = np.unique(names, return_index=True, return_inverse=True)
    return replace(cases, labels=first[inverse][cases.labels])
