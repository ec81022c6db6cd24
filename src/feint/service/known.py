"""Images whose answers are known, and what it means when the model now answers them differently."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from feint.answers import ABSTAINED, INVALID, TIED, Answers
from feint.errors import BudgetSpent
from feint.oracle import NOBODY, Journal, Oracle
from feint.threat import Bools, Ints, Pixels

JITTER = 0.02
"""Log-probabilities that move by less than this, and a tenth of it for each unit of their size, are float jitter."""
_ROUNDS = 3
_MOST_ANCHORS, _MOST_EXAMPLES = 8, 4
_NO_ANSWER = (ABSTAINED, INVALID)


class Fault(Enum):
    """Each value ends a sentence about the model."""

    SILENT = "gives no answer for images that it answered before"
    CONSTANT = "now gives every image the same answer"
    CHANGED = "no longer gives the answers in this run"


def differ(before: Answers, after: Answers, tolerance: float = JITTER) -> Bools:
    """Whether each answer changed by more than `tolerance`, which only scores can show."""
    changed: Bools = before.labels != after.labels
    if before.scores is None or after.scores is None:
        return changed
    rows = np.arange(len(before))
    with np.errstate(invalid="ignore"):
        moves = np.abs(before.scores - after.scores)
        moved = np.isfinite(moves) & (moves > tolerance * (1 + np.abs(before.scores) / 10))
        lead = before.scores[rows, _top(before)] - before.scores[rows, _top(after)]
    near_tie = (lead <= 2 * tolerance) & ~np.isin(before.labels, _NO_ANSWER) & ~np.isin(after.labels, _NO_ANSWER)
    differing: Bools = moved.any(axis=1) | (changed & ~near_tie)
    return differing


def _top(answers: Answers) -> Ints:
    assert answers.scores is not None
    return np.where(
        answers.labels == TIED, np.nan_to_num(answers.scores, nan=-np.inf).argmax(1), answers.labels.clip(0)
    )


@dataclass
class Retest:
    """One known image, asked about until it gets its old answer or has had its rounds."""

    pixels: Pixels
    before: Answers
    after: list[Answers] = field(default_factory=list)
    by_label: bool = False
    """For a random model, whose scores always move."""

    @property
    def moved(self) -> bool:
        return bool(self.after) and self._differs(self.before, self.after[0])

    @property
    def lasting(self) -> bool:
        return self.moved and self._differs(self.before, self.after[-1])

    @property
    def relabelled(self) -> bool:
        return self.lasting and all(answer.labels[0] != self.before.labels[0] for answer in self.after)

    @property
    def steady(self) -> bool:
        """Whether the new answers agree with each other, as those of another deterministic model would."""
        return not any(self._differs(self.after[0], answer) for answer in self.after[1:])

    def _differs(self, first: Answers, second: Answers) -> bool:
        return bool(first.labels[0] != second.labels[0] if self.by_label else differ(first, second)[0])


@dataclass(frozen=True)
class Findings:
    fault: Fault | None = None
    moved: bool = False
    """Whether any answer differed. Without a fault, the model is random or sits on a boundary."""
    steady: bool = True
    clean_moved: bool = False


class KnownImages:
    """The clean images that have an answer, and the examples. Anchors are sure ones, of as many classes as possible."""

    def __init__(self, oracle: Oracle, journal: Journal, originals: Pixels, labels: Ints | None) -> None:
        self._oracle, self._journal, self._originals = oracle, journal, originals
        rows, clean = oracle.recall(originals)
        self.unanswered = len(originals) - len(rows)
        rows, clean = rows[clean.labels >= 0], clean[clean.labels >= 0]
        right = np.ones(len(rows), bool) if labels is None else clean.labels == labels[rows]
        self.has_scores = clean.scores is not None
        sureness = clean.margins(clean.labels, targeted=False) if self.has_scores and len(rows) else right.astype(float)
        order = np.argsort(-sureness, kind="stable")
        self.least_sure: list[Pixels] = [originals[row] for row in rows[np.argsort(sureness, kind="stable")[:8]]]
        order = order[right[order]] if right.any() else order
        self.anchors: list[Pixels] = [originals[row] for row in rows[_by_turns(order, clean.labels)[:_MOST_ANCHORS]]]

    @property
    def random_model(self) -> bool:
        return bool(self._journal.notes("model").get("random"))

    def trusted_examples(self) -> list[Pixels]:
        """Another good model gives clean images the same labels, but seldom shares the mistakes hardest to find."""
        untrusted = self._journal.untrusted_images()
        trusted = [success for image, success in self._journal.successes().items() if image not in untrusted]
        trusted.sort(key=lambda success: -success.own_queries)
        return [self._example(success.image) for success in trusted[:_MOST_EXAMPLES]]

    def newest_example(self) -> list[Pixels]:
        """At most one. A passing fault leaves a burst of successes with one answer, so it is from the largest."""
        untrusted = self._journal.untrusted_images()
        new = [success for image, success in self._journal.successes().items() if image in untrusted]
        answers, bursts = Counter(each.answer for each in new), Counter(each.total_queries for each in new)
        new.sort(key=lambda each: (answers[each.answer], bursts[each.total_queries], each.own_queries))
        return [self._example(success.image) for success in new[-1:]]

    def recall(self, images: Sequence[Pixels]) -> Answers:
        return self._oracle.recall(np.stack(images))[1]

    def ask(self, images: Sequence[Pixels], stage: str) -> Answers:
        return self._oracle.ask(np.stack(images), np.full(len(images), NOBODY), stage, afresh=True)

    def diagnose(self, suspects: Sequence[Pixels], stage: str, *, fewest_examples: float) -> Findings:
        """Ask again about `suspects` and, only if one differs, about the anchors and examples too.

        Where the anchors stand, it takes `fewest_examples` that have stopped working to show a changed model.
        """
        random, tests = self.random_model, dict[bytes, Retest]()
        if not any(test.lasting if random else test.moved for test in self._retest(suspects, stage, tests)):
            return Findings()
        anchors = self._retest(self.anchors, stage, tests)
        fault = _fault_of_anchors(anchors, random)
        if random:
            return Findings(fault, moved=True, steady=False)
        examples = [] if fault else self._retest(self.trusted_examples(), stage, tests)
        steady = all(test.steady for test in tests.values())
        undone = sum(test.relabelled for test in examples) >= max(fewest_examples, len(examples) / 2)
        if steady and not fault and (undone or _most([test.lasting for test in anchors])):
            fault = Fault.CHANGED
        clean = {image.tobytes() for image in (*self.anchors, *self.least_sure)}
        return Findings(fault, True, steady, any(test.moved for key, test in tests.items() if key in clean))

    def _retest(self, images: Sequence[Pixels], stage: str, tests: dict[bytes, Retest]) -> list[Retest]:
        """Adds to `tests`, and returns those of `images` that the budget allowed."""
        by_key = {image.tobytes(): image for image in images}
        untested = [image for key, image in by_key.items() if key not in tests][: self._oracle.remaining]
        with suppress(BudgetSpent):
            if untested:
                before, after, random = self.recall(untested), self.ask(untested, stage), self.random_model
                new = [
                    Retest(image, before[row : row + 1], [after[row : row + 1]], random)
                    for row, image in enumerate(untested)
                ]
                tests.update({test.pixels.tobytes(): test for test in new})
                # One at a time, so that a model whose answers depend on the batch does not look steady.
                for test in new * (_ROUNDS - 1):
                    if test.lasting:
                        test.after.append(self.ask([test.pixels], stage))
        return [tests[key] for key in by_key if key in tests]

    def _example(self, image: int) -> Pixels:
        return np.frombuffer(self._journal.example(image), np.uint8).reshape(self._originals.shape[1:])


def _fault_of_anchors(anchors: list[Retest], random: bool) -> Fault | None:
    """A defence declines changed images. Only a failure declines the very images that were answered before."""
    unanswered = [test.after[0].labels[0] in _NO_ANSWER and (test.lasting or not random) for test in anchors]
    if _most(unanswered):
        return Fault.SILENT
    relabelled = [test.relabelled for test in anchors]
    latest = {int(test.after[-1].labels[0]) for test in anchors}
    if any(relabelled) and len(latest) == 1 < len(anchors):
        return Fault.CONSTANT
    return Fault.CHANGED if _most(relabelled) else None


def fault_of_probes(before: Answers, after: Answers) -> Fault | None:
    """From one probe of each anchor, for a model that has answered probes well before."""
    if not _most((before.labels != after.labels).tolist()):
        return None
    if np.isin(after.labels, _NO_ANSWER).all():
        return Fault.SILENT
    return Fault.CONSTANT if len(set(after.labels.tolist())) == 1 else Fault.CHANGED


def _most(flags: list[bool]) -> bool:
    """Half is enough, since a constant model of two classes is right on the other half."""
    return 2 * sum(flags) >= len(flags) > 0


def _by_turns(order: Ints, classes: Ints) -> Ints:
    """The first of each class in `order`, then the second of each, and so on."""
    seen: Counter[int] = Counter()
    turns = []
    for label in classes[order].tolist():
        turns.append(seen[label])
        seen[label] += 1
    return order[np.argsort(np.array(turns, np.int64), kind="stable")]
