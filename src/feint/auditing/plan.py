"""An audit with its inputs read and checked, before any query."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from feint.attacks import Attack
from feint.auditing.goals import check_goal
from feint.auditing.repeats import Allowance
from feint.errors import InputError
from feint.images import ImageSet
from feint.targets import ModelOptions, Target
from feint.targets.http import Remote
from feint.threat import Access, Threat

if TYPE_CHECKING:
    from torch import nn

QUERIES_PER_IMAGE = 200


@dataclass(frozen=True)
class Plan:
    """`bound` and `goal` are `--eps` and `--target` as written. `access` and `classes` may wait for an answer."""

    target: Target
    model_options: ModelOptions
    images: ImageSet
    images_name: str
    pool: ImageSet | None
    surrogates: list[tuple[str, "nn.Module"]]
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
    command: str | None
    started: float
    confirm: tuple[int, int]
    """A random model's success must fool it in k of n repeats."""
    progress: bool
    report_images: bool

    @property
    def allowance(self) -> Allowance:
        return Allowance.of(int(self.budget), len(self.images))

    def check(self) -> None:
        if self.budget < len(self.images):
            raise InputError(
                f"--budget {self.budget} is the total, and the clean check alone needs {len(self.images)} queries;"
                " raise it, or audit fewer images with --limit"
            )
        check_goal(self.goal, self.images.targets, self.class_names)

    def identity(self) -> dict[str, Any]:
        """All that must stay the same when a run is resumed."""
        threat, fed = self.threat, self.model_options
        return {
            "model": self.target.digest or self.target.name,
            "preprocessing": [fed.layout, fed.scale, fed.mean, fed.std],
            "reading of the output": [fed.output, fed.threshold, self.confirm],
            "image set": self.images.digest(),
            "threat": [threat.norm, threat.eps, threat.minimise, str(self.goal), self.access, threat.mask_digest],
            "attack": list(self.attack.described().values()),
            "pool": self.pool.digest() if self.pool else None,
            "list of surrogates": [name for name, _ in self.surrogates],
            "seed": int(self.seed),
        }


def share_class_names(target: Target, cases: ImageSet, names: list[str] | None) -> ImageSet:
    """A server may answer with names. Where it always does, two classes of one name are one class."""
    if not names or not isinstance(target, Remote):
        return cases
    target.class_names = names
    if not target.answers_by_name or cases.labels is None or cases.labels.max() >= len(names):
        return cases
    _, first, inverse = np.unique(names, return_index=True, return_inverse=True)
    return replace(cases, labels=first[inverse][cases.labels])
