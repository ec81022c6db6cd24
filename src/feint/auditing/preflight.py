"""The checks that come before the budget is spent."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from feint.answers import INVALID, Answers
from feint.auditing.goals import resolve_goals
from feint.auditing.plan import Plan
from feint.errors import BudgetSpent, InputError, ModelError
from feint.oracle import Journal, Oracle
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
    answered: Bools
    """False where failed requests used up the budget before the image had its answer."""

    @property
    def skipped(self) -> Bools:
        return (self.goals == self.labels) & (self.labels >= 0) & self.threat.targeted  # type: ignore[no-any-return]

    @property
    def attacked(self) -> Bools:
        return (self.clean.labels == self.labels) & (self.labels >= 0) & ~self.skipped  # type: ignore[no-any-return]

    @property
    def flat_share(self) -> float | None:
        """The share of the attacked images whose clean scores show no runner-up."""
        if self.clean.scores is None or not (attacked := self.attacked).any():
            return None
        return float(np.isinf(self.clean[attacked].margins(self.labels[attacked], targeted=False)).mean())


def take_baseline(plan: Plan, oracle: Oracle, journal: Journal) -> Baseline:
    images = plan.images
    clean, answered = _ask_clean(plan, oracle)
    if (clean.labels < 0).all():
        raise InputError(
            "the model answered NaN, or abstained, for every clean image; check --scale, --layout, --mean and --std"
        )
    labels = clean.labels if images.labels is None else images.labels
    classes = _count_classes(plan, oracle, clean, labels)
    if images.labels is not None:
        _refuse_chance_accuracy((clean.labels == labels)[answered], classes)
    goals = resolve_goals(plan.goal, labels, images.targets, classes, plan.class_names)
    # From here on, a label beyond the classes is an invalid answer.
    oracle.reader.classes = classes
    journal.note("output", asdict(oracle.reader))
    threat = replace(plan.threat, access=oracle.reader.access or "label")
    return Baseline(threat, clean, labels, goals, classes, answered)


def _ask_clean(plan: Plan, oracle: Oracle) -> tuple[Answers, Bools]:
    pixels = plan.images.pixels
    everyone = np.arange(len(pixels))
    try:
        return oracle.ask(pixels, everyone, "clean"), np.ones(len(pixels), bool)
    except BudgetSpent:
        rows, answers = oracle.recall(pixels)
    if not len(rows):
        raise ModelError("failed requests used up the budget before any was answered; raise --budget to carry on")
    places = np.full(len(pixels), len(rows))
    places[rows] = np.arange(len(rows))
    return Answers.join([answers, oracle.reader.blank(np.array([INVALID]))])[places], places < len(rows)


def _count_classes(plan: Plan, oracle: Oracle, clean: Answers, labels: Ints) -> int:
    told = oracle.reader.classes
    if told and plan.classes and told != plan.classes:
        raise InputError(f"the model has {told} classes, but --classes gives {plan.classes}")
    classes = told or len(plan.class_names or ())
    if not classes:
        raise InputError("the model returns only labels, so give the number of classes or their names with --classes")
    if (highest := int(max(labels.max(), clean.labels.max()))) >= classes:
        raise InputError(f"class {highest} appears among the labels or answers, but there are {classes} classes")
    return classes


def _refuse_chance_accuracy(correct: Bools, classes: int) -> None:
    chance, accuracy = 1 / classes, correct.mean()
    if len(correct) >= _FEWEST_TO_CALL_CHANCE and accuracy < chance + 0.1 * (1 - chance):
        raise InputError(
            f"clean accuracy is {accuracy:.1%}, near chance, so an audit would mean nothing;"
            " check --scale, --layout, --mean and --std, and the order of the classes"
        )
