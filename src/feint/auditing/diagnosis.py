"""Whether the clean answers are those of a working model that is fed and labelled rightly, and if not, why."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from feint.answers import Answers
from feint.errors import InputError
from feint.oracle.trials import Trials
from feint.targets.conventions import Convention
from feint.threat import WHITE, Bools, Ints, Pixels

PREPROCESSING_OPTIONS = "--scale, --mean, --std, --channel-order and --layout"
_ENOUGH_IMAGES = 20
"""Fewer may be all of one class, or mostly misclassified, by chance."""
_SIGNIFICANCE = 0.04
_LEAST_GAIN, _ABOUT_AS_WELL = 0.03, 0.05
_MOST_MISTAKES, _MOST_IMAGES = 32, 256
"""Of the sample on which a convention is compared."""
_SCREENED, _CHUNK = 8, 8
_FLAT_SCORES = 0.5
"""A working model's log-probabilities differ between images by more than this."""


class Improvement(NamedTuple):
    convention: Convention
    rows: Ints
    gain: float
    """In accuracy, on those rows."""


@dataclass(frozen=True)
class Diagnosis:
    """Of the images that were answered. `ask` sends other images to the model as it is fed now."""

    pixels: Pixels
    labels: Ints | None
    clean: Answers
    classes: int
    conventions: list[Convention]
    good_accuracy: float
    """From which no convention is tried."""
    trials: Trials
    ask: Callable[[Pixels], Answers]
    rng: np.random.Generator

    def refuse_if_broken(self) -> None:
        if self.labels is not None:
            self._refuse_shifted_labels(self.labels)
            self._refuse_poor_accuracy(self.labels)
        self._refuse_constant_answers()

    def _refuse_shifted_labels(self, labels: Ints) -> None:
        answers = self.clean.labels
        for shift, cause in _SHIFTS.items():
            fitting = (answers == labels + shift) & (answers >= 0)
            # One class that is mistaken for its neighbour is no shift.
            varied = len(set(labels[fitting])) > 1 or (len(set(labels)) == 1 and self.classes > 2 and len(labels) > 4)
            if varied and fitting.sum() >= max(3, len(labels) / 2, 3 * int((answers == labels).sum())):
                raise InputError(
                    f"the classes are shifted by one: on {fitting.sum()} of {len(labels)} images, the answer is {cause}"
                )

    def _refuse_poor_accuracy(self, labels: Ints) -> None:
        correct = self.clean.labels == labels
        symptom = _no_better_than_guessing(labels, self.clean.labels, self.classes)
        if not symptom and correct.mean() >= self.good_accuracy:
            return
        if symptom and len(labels) >= _ENOUGH_IMAGES and _agreement_in_any_order(labels, self.clean.labels) > 0.8:
            raise InputError(
                f"{symptom}, but the answers follow the labels under other numbers; check the order of the classes"
            )
        # An audit that may yet go on keeps at least half of its budget.
        allowance = self.trials.ledger.remaining // (1 if symptom else 2)
        if found := self._better_convention(labels, correct, allowance):
            convention, rows, gain = found
            raise InputError(
                f"the model seems to need {convention}: on {len(rows)} images, that raises clean accuracy from"
                f" {correct[rows].mean():.0%} to {correct[rows].mean() + gain:.0%}. Give those options, or the exact"
                f" ones from its training code; if it is fed rightly as it is, say so with {self._as_it_is}"
            )
        if symptom:
            advice = f"check {PREPROCESSING_OPTIONS}, and the order of the classes"
            raise InputError(f"{symptom}, so an audit would mean nothing; {advice}")

    @property
    def _as_it_is(self) -> str:
        return "--channel-order rgb" if self.pixels.shape[1] == 3 else "--scale 1"

    def _better_convention(self, labels: Ints, correct: Bools, allowance: int) -> Improvement | None:
        """The best that beats the present feed in a sign test."""
        sample = self.rng.permutation(len(labels))[:_MOST_IMAGES]
        sample = sample[np.cumsum(~correct[sample]) <= _MOST_MISTAKES]
        mistakes = sample[~correct[sample]]
        if not self.conventions or not _is_significant(len(mistakes), 0):
            return None
        floor = self.trials.ledger.remaining - allowance
        # A wrong convention mends few mistakes, so most are dismissed after a few queries.
        screened = mistakes[: int(np.clip(allowance // (3 * len(self.conventions)), 3, _SCREENED))]
        mended: dict[Convention, Bools] = {}
        for convention in self.conventions[: allowance // (2 * len(screened))]:
            mended[convention] = self.trials.labels(self.pixels[screened], convention) == labels[screened]
        better: list[Improvement] = []
        for convention in sorted(mended, key=lambda convention: -mended[convention].sum()):
            if mended[convention].mean() < max(0.25, mended[better[0].convention].mean() - 0.25 if better else 0):
                break
            rows = sample[np.cumsum(~np.isin(sample, screened)) <= self.trials.ledger.remaining - floor]
            known = int(mended[convention][np.isin(screened, rows)].sum())
            gain = self._gain(convention, rows[~np.isin(rows, screened)], labels, correct, known) / max(1, len(rows))
            above_chance = gain >= _LEAST_GAIN and correct[rows].mean() + gain > 0.25 + 0.75 / self.classes
            if above_chance and (not better or len(rows) == len(better[0].rows)):
                better.append(Improvement(convention, rows, gain))
        # Among those that do about as well, the commonest is the likeliest.
        close = [each for each in better if each.gain >= max(other.gain for other in better) - _ABOUT_AS_WELL]
        return min(close, key=lambda each: self.conventions.index(each.convention), default=None)

    def _gain(self, convention: Convention, rows: Ints, labels: Ints, correct: Bools, mended: int) -> int:
        """How many more of `rows` it gets right, or 0 as soon as that cannot be significant."""
        wrong, right, spoilt = rows[~correct[rows]], rows[correct[rows]], 0
        if not _is_significant(mended + len(wrong), 0):
            return 0
        mended += int((self.trials.labels(self.pixels[wrong], convention) == labels[wrong]).sum())
        for chunk in np.split(right, range(_CHUNK, len(right), _CHUNK)):
            if not _is_significant(mended, spoilt):
                return 0
            spoilt += int((self.trials.labels(self.pixels[chunk], convention) != labels[chunk]).sum())
        return mended - spoilt if _is_significant(mended, spoilt) else 0

    def _refuse_constant_answers(self) -> None:
        """Images of one class get one answer from a working model too, but it answers other pictures otherwise."""
        answers, count = self.clean.labels, len(self.clean)
        usual, share = _commonest(answers)
        flat = _scores_are_flat(self.clean)
        certain = self.labels is None and share == 1 and count >= _ENOUGH_IMAGES
        suspect = count >= 3 and share >= 0.9 and (flat or (flat is None and self.labels is None))
        if not certain and not (suspect and self._answers_anything_with(usual)):
            return
        convention = self._varied_convention()
        if not (certain or flat or convention or self.classes > 2):
            return
        cause = f"with {convention} its answers vary, so it may need that" if convention else "it may be fed wrongly"
        remedy = "; if the images really are of one class, give their labels" if self.labels is None else ""
        raise InputError(
            f"the model answers class {usual} for {(answers == usual).sum()} of {count} clean images, so an audit"
            f" would mean nothing; {cause}: check {PREPROCESSING_OPTIONS}{remedy}"
        )

    def _answers_anything_with(self, usual: int) -> bool:
        noise = self.rng.integers(0, 2, (2, *self.pixels.shape[1:]), np.uint8) * np.uint8(WHITE)
        some = self.pixels[:3]
        probes = np.concatenate([WHITE - some, noise, np.roll(some, np.array(some.shape[2:]) // 2, (2, 3))])
        return len(probes) * 2 <= self.trials.ledger.remaining and bool((self.ask(probes).labels == usual).all())

    def _varied_convention(self) -> Convention | None:
        pixels, shares = self.pixels[self.rng.permutation(len(self.pixels))[: 2 * _CHUNK]], {}
        for convention in self.conventions[: self.trials.ledger.remaining // (2 * len(pixels))]:
            if ((answers := self.trials.labels(pixels, convention)) >= 0).all():
                shares[convention] = _commonest(answers)[1]
        return min((each for each in shares if shares[each] <= 0.75), key=shares.__getitem__, default=None)


_SHIFTS = {
    1: "the label plus one. The model may have a background class first: add 1 to labels that are numbers, or start"
    " --classes FILE with a line `background`",
    -1: "the label minus one. The labels may count from 1: subtract 1 from them, or take a leading background class"
    " out of --classes FILE",
}


def _no_better_than_guessing(labels: Ints, answers: Ints, classes: int) -> str | None:
    accuracy, (_, majority) = (answers == labels).mean(), _commonest(labels)
    if len(labels) >= _ENOUGH_IMAGES and accuracy < 1 / classes + 0.1 * (1 - 1 / classes):
        return f"clean accuracy is {accuracy:.1%}, near chance"
    usual, share = _commonest(answers)
    if share == 1 and (labels != usual).sum() >= 2 and majority < 1:
        return f"the model answers class {usual} for every clean image"
    # Cohen's kappa tells a model that ignores the image from a useful one on a lopsided set.
    by_luck = sum((labels == label).mean() * (answers == label).mean() for label in set(labels.tolist()))
    enough = len(labels) >= _ENOUGH_IMAGES and round((1 - majority) * len(labels)) >= 3
    if enough and accuracy <= majority and accuracy - by_luck < 0.2 * (1 - by_luck):
        return f"clean accuracy is {accuracy:.1%}, no better than always answering the commonest class ({majority:.1%})"
    return None


def _agreement_in_any_order(labels: Ints, answers: Ints) -> float:
    """The accuracy if each answer stood for its commonest label. 0 where so few repeat that this shows nothing."""
    distinct = set(answers.tolist())
    if len(distinct) * 3 > len(answers) or _commonest(labels)[1] > 0.6:
        return 0
    return sum(_commonest(labels[answers == answer])[1] * float((answers == answer).mean()) for answer in distinct)


def _commonest(classes: Ints) -> tuple[int, float]:
    distinct, counts = np.unique(classes, return_counts=True)
    return int(distinct[counts.argmax()]), float(counts.max() / len(classes))


def _scores_are_flat(clean: Answers) -> bool | None:
    """None where there are no scores, or only the top one."""
    if clean.scores is None or (shown := np.isfinite(clean.scores).all(axis=0)).sum() < 2:
        return None
    return bool(np.ptp(clean.scores[:, shown], axis=0).max() < _FLAT_SCORES)


def _is_significant(mended: int, spoilt: int) -> bool:
    changed = mended + spoilt
    return sum(math.comb(changed, worse) for worse in range(spoilt + 1)) / (1 << changed) <= _SIGNIFICANCE
