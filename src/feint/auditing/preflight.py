"""The checks that come before the budget is spent."""

from dataclasses import dataclass, replace

import numpy as np

from feint.answers import INVALID, Answers
from feint.auditing.goals import resolve_goals
from feint.auditing.plan import Plan
from feint.errors import InputError
from feint.oracle import Oracle
from feint.threat import Bools, Ints, Threat

_FEWEST_TO_CALL_CHANCE = 20


@dataclass(frozen=True)
class Baseline:
    """What the model makes of the clean images, and what follows from it."""

    threat: Threat
    clean: Answers
    labels: Ints
    goals: Ints
    classes: int

    @property
    def skipped(self) -> Bools:
        return (self.goals == self.labels) & (self.labels >= 0) & self.threat.targeted  # type: ignore[no-any-return]

    @property
    def attacked(self) -> Bools:
        return (self.clean.labels == self.labels) & (self.labels >= 0) & ~self.skipped  # type: ignore[no-any-return]


def take_baseline(plan: Plan, oracle: Oracle) -> Baseline:
    images = plan.images
    clean = oracle.ask(images.pixels, np.arange(len(images)), "clean")
    if (clean.labels == INVALID).all():
        raise InputError("the model answered NaN for every clean image; check --scale, --layout, --mean and --std")
    labels = clean.labels if images.labels is None else images.labels
    classes = _count_classes(plan, oracle, clean, labels)
    if images.labels is not None:
        _refuse_chance_accuracy(float(np.mean(clean.labels == labels)), len(labels), classes)
    goals = resolve_goals(plan.goal, labels, images.targets, classes, plan.class_names)
    return Baseline(replace(plan.threat, access=oracle.reader.access or "label"), clean, labels, goals, classes)


def _count_classes(plan: Plan, oracle: Oracle, clean: Answers, labels: Ints) -> int:
    told = oracle.reader.classes
    if told and plan.classes and told != plan.classes:
        raise InputError(f"the model returns {told} scores, but --classes gives {plan.classes}")
    classes = told or plan.classes or len(plan.class_names or ())
    if not classes:
        raise InputError("the model returns only labels, so give the number of classes or their names with --classes")
    if (highest := int(max(labels.max(), clean.labels.max()))) >= classes:
        raise InputError(f"class {highest} appears among the labels or answers, but there are {classes} classes")
    return classes


def _refuse_chance_accuracy(accuracy: float, images: int, classes: int) -> None:
    chance = 1 / classes
    if images >= _FEWEST_TO_CALL_CHANCE and accuracy < chance + 0.1 * (1 - chance):
        raise InputError(
            f"clean accuracy is {accuracy:.1%}, near chance, so an audit would mean nothing;"
            " check --scale, --layout, --mean and --std, and the order of the classes"
        )
