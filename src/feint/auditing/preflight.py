"""The checks that come before the budget is spent."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace

import numpy as np

from feint.answers import INVALID, Answers
from feint.auditing.diagnosis import PREPROCESSING_OPTIONS, Diagnosis
from feint.auditing.goals import resolve_goals
from feint.auditing.plan import Plan
from feint.errors import BudgetSpent, InputError, ModelError
from feint.images.classes import COUNTED_FROM_ONE
from feint.oracle import NOBODY, Journal, Oracle
from feint.oracle.trials import Trials
from feint.threat import Bools, Ints, Threat

STAGE = "preprocessing"
_BEFORE_THE_ATTACK = {"clean", "check", "confirm", "health", "discarded", "resolution", STAGE}
_GOOD_ACCURACY = 0.97
_GOOD_ACCURACY_OF_A_CALLABLE = 0.9
"""It is promised images in [0, 1] and mostly does its own preprocessing, so it takes more to send it anything else."""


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
    class_numbers: list[int] | None = None
    """The classes that the model has, where they are not all the numbers below `classes`."""

    @property
    def skipped(self) -> Bools:
        return np.asarray((self.goals == self.labels) & (self.labels >= 0) & self.threat.targeted)

    @property
    def attacked(self) -> Bools:
        return np.asarray((self.clean.labels == self.labels) & (self.labels >= 0) & ~self.skipped)

    @property
    def flat_share(self) -> float | None:
        """The share of the attacked images whose clean scores show no runner-up."""
        if self.clean.scores is None or not (attacked := self.attacked).any():
            return None
        return float(np.isinf(self.clean[attacked].margins(self.labels[attacked], targeted=False)).mean())


def take_baseline(plan: Plan, oracle: Oracle, journal: Journal) -> Baseline:
    images = plan.images
    oracle.reader.takes_top_sigmoid = plan.target.choice.top
    clean, answered = _ask_clean(plan, oracle)
    if (clean.labels < 0).all():
        raise InputError(
            f"the model answered NaN, abstained or tied for every clean image; check {PREPROCESSING_OPTIONS}"
        )
    labels = clean.labels if images.labels is None else images.labels
    classes = _count_classes(plan, oracle, clean, labels)
    # A resumed run may not have called the model yet.
    numbers = plan.target.class_numbers or journal.notes("model").get("class_numbers")
    journal.note("model", {"class_numbers": numbers})
    goals = resolve_goals(plan.goal, labels, images.targets, classes, plan.class_names, numbers)
    _diagnose(plan, oracle, journal, clean, answered, len(numbers) if numbers else classes)
    # From here on, a label beyond the classes is an invalid answer.
    oracle.reader.classes = classes
    journal.note("output", asdict(oracle.reader))
    threat = replace(plan.threat, access=oracle.reader.access or "label")
    return Baseline(threat, clean, labels, goals, classes, answered, numbers)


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
    classes = told or len(plan.class_names or ()) or plan.target.count_classes(None)
    if not classes:
        raise InputError("the model returns only labels, so give the number of classes or their names with --classes")
    if (highest := int(max(labels.max(), clean.labels.max()))) >= classes:
        shift = COUNTED_FROM_ONE if labels.max() == classes and labels.min() > 0 else ""
        raise InputError(f"class {highest} appears among the labels or answers, but there are {classes} classes{shift}")
    return classes


def _diagnose(plan: Plan, oracle: Oracle, journal: Journal, clean: Answers, answered: Bools, classes: int) -> None:
    """Once in a run, and never when the attack has already spent queries."""
    if journal.notes("model").get("diagnosed") or (+oracle.ledger.by_stage).keys() - _BEFORE_THE_ATTACK:
        return
    images, target = plan.images, plan.target
    rows = slice(None) if answered.all() else np.flatnonzero(answered)
    diagnosis = Diagnosis(
        pixels=images.pixels[rows],
        labels=None if images.labels is None else images.labels[rows],
        clean=clean[rows],
        classes=classes,
        conventions=target.other_conventions(images.shape[0]),
        good_accuracy=_GOOD_ACCURACY if target.digest else _GOOD_ACCURACY_OF_A_CALLABLE,
        trials=Trials(target, oracle.path, oracle.ledger, journal, oracle.reader, STAGE),
        ask=lambda pixels: oracle.ask(pixels, np.full(len(pixels), NOBODY), STAGE),
        rng=np.random.default_rng(plan.seed),
    )
    with suppress(BudgetSpent):
        diagnosis.refuse_if_broken()
    journal.note("model", {"diagnosed": True})
