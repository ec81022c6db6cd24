"""What the score searches share: a loss from any reply, a radius without a bound, and a way out to labels."""

import math
from collections.abc import Callable, Generator
from enum import Enum, auto

import numpy as np

from feint.answers import Answers
from feint.search.case import Case, Point, Search, Step
from feint.search.cgba import cgba
from feint.search.lines import descend, straight_path
from feint.search.rays import rays
from feint.search.sparse import thin_out
from feint.threat import WHITE, Floats, Pixels

Climb = Generator[Pixels, float]
"""Yields probes within one radius for ever, and is sent the loss of each."""

LABEL_SEARCHES: dict[str, Callable[[Case, Point | None], Search]] = {
    "linf": rays,
    "l2": cgba,
    "l0": thin_out,
    "patch": thin_out,
}
"""The best search on labels alone for each norm. It takes a point to start from."""

_INDIRECT, _BLIND = 1e6, 2e6
_TIE_LIMIT = 40
_HIDDEN_TARGET_LIMIT = 200
_FIRST_SHARE = 16 / WHITE
_TRIES_BEFORE_GROWING = 25
_SHRINK = 0.9


class _Outcome(Enum):
    FOOLED = auto()
    HELD = auto()
    BLIND = auto()


def loss(case: Case, answer: Answers) -> float:
    """Lower is nearer the goal. A reply that shows the goal's score ranks before one that does not."""
    if answer.scores is None or answer.labels[0] < 0:
        return _BLIND
    scores = answer.scores[0]
    if math.isfinite(own := float(scores[case.goal])):
        if case.threat.targeted:
            return -own
        # `Answers.margins` for one answer, without the cost of arrays.
        others = scores.copy()
        others[case.goal] = -np.inf
        if math.isfinite(margin := float(own - np.fmax.reduce(others))):
            return margin
    # A less confident top class leaves more room for the classes that are not shown.
    confidence = float(scores[answer.labels[0]])
    return _INDIRECT + confidence if math.isfinite(confidence) else _BLIND


def shows_goal(value: float) -> bool:
    """Whether a `loss` came from the goal's own score."""
    return value < _INDIRECT / 2


def follow_scores(case: Case, climb: Callable[[float, Floats | None], Climb], warm: Point | None) -> Search:
    """Run `climb(radius, first change)` at the bound or, without one, at a radius that grows and then shrinks."""
    change = None if warm is None or not case.change_to(warm).any() else case.change_to(warm)
    radius = case.bound or (max(1, _FIRST_SHARE * case.widest) if change is None else case.size(change))
    example: Pixels | None = None
    while radius >= 1:
        growing = not case.bound and example is None and radius < case.widest
        outcome, best = yield from _watch(case, climb(radius, change), _TRIES_BEFORE_GROWING if growing else math.inf)
        change = case.change_to(best)
        if outcome is _Outcome.BLIND:
            yield from LABEL_SEARCHES[case.threat.norm](case, best if example is None else example)
            return
        if outcome is _Outcome.HELD:
            radius, change = min(2 * radius, case.widest), 2 * change
            continue
        path, size = straight_path(case, change), case.size(change)
        size = yield from descend(case, path, size, max(0.5, 0.05 * size), 0.1 * size)
        example, radius = path(size), _SHRINK * min(size, radius)
        if case.threat.constraint.whole:
            radius = math.floor(radius)


def _watch(case: Case, climb: Climb, tries: float) -> Step[tuple[_Outcome, Pixels]]:
    """Relay a climb's probes until one meets the goal, the tries run out, or the scores show nothing."""
    best = probe = next(climb)
    lowest, last, ties, asked = math.inf, math.inf, 0, 0
    while asked < tries:
        answer = yield probe
        if case.meets(answer) and not case.bound:
            return _Outcome.FOOLED, probe
        value, asked = loss(case, answer), asked + 1
        ties, last = ties + 1 if value == last else 0, value
        if value < lowest:
            best, lowest = probe, value
        target_hidden = case.threat.targeted and not shows_goal(lowest)
        if ties >= _TIE_LIMIT or (target_hidden and asked >= _HIDDEN_TARGET_LIMIT):
            return _Outcome.BLIND, best
        probe = climb.send(value)
    return _Outcome.HELD, best
