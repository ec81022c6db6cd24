"""An image's best point so far, which every strategy of `auto` starts from and tries to better."""

import math
from dataclasses import dataclass

import numpy as np

from feint.answers import Answers
from feint.search.case import Case, Step
from feint.search.lines import descend
from feint.search.scores import loss, shows_goal
from feint.threat import WHITE, Floats, Pixels

_STEP_IN = 0.01
_STEP_OUT = _STEP_IN / 3
"""In balance one offer in four meets the goal, so the radius stays just short of the boundary."""
_LARGEST_STEP = 0.15
_SCORED_STEP = 0.92
_SLACK = 1.1
_FARTHEST = 4
"""In bounds. Further out, the boundary says little about what works inside."""
_FIRST_SHARE = 8 / WHITE
_TIE_LIMIT = 20


@dataclass
class SearchState:
    """The point is `case.along(direction, radius)`.

    Where scores show the goal, a better point is one with a lower loss. Otherwise it is one that meets the goal at a
    smaller radius.
    """

    direction: Floats
    radius: float
    """At which the next direction is tried."""
    loss: float = math.inf
    """Of the point, or infinite while the image goes by labels."""
    distance: float = math.inf
    """The radius at which the direction has met the goal."""
    nearest: float = math.inf
    """The least at which any has. A search may give some of that up, to leave a dead end."""
    last_loss: float = math.inf
    """Of the latest probe, if it could be set against the point's."""
    rival: int = -1
    """The class that was last seen to compete with the goal's."""
    evidence: int = 0
    """The labels that the direction has been estimated from."""
    streak: int = 0
    ties: int = 0

    @classmethod
    def first(cls, case: Case) -> SearchState:
        return cls(np.zeros_like(case.origin), case.bound or max(1, _FIRST_SHARE * case.widest))

    @property
    def scored(self) -> bool:
        return math.isfinite(self.loss)

    @property
    def has_point(self) -> bool:
        """Whether answers can tell a better direction from a worse one."""
        return self.scored or math.isfinite(self.distance)

    def gap(self, case: Case, typical_loss: float) -> float:
        """How far the image is from broken: 0 at the goal, and about 1 before any attack."""
        if not case.bound:
            return math.log(min(self.nearest, case.widest) / case.widest)
        if self.scored:
            return self.loss / typical_loss
        return math.log(min(self.nearest / case.bound, 2 * _FARTHEST))

    def learn(self, case: Case, direction: Floats, radius: float, answer: Answers) -> bool:
        """Take in the answer to one probe, and return whether its direction is now the best."""
        self.note_rival(case, answer)
        self.last_loss = math.inf
        if case.meets(answer):
            if radius > (self.radius if self.scored else max(self.distance, self.radius)):
                return False
            self.direction, self.distance, self.loss, self.streak = direction, radius, math.inf, max(self.streak, 0) + 1
            self.nearest = min(self.nearest, radius)
            step = math.exp(-min(_LARGEST_STEP, _STEP_IN * 1.6 ** min(self.streak - 1, 9)))
            self.radius = max(case.bound or 0.6, radius * (_SCORED_STEP if self._can_score(case, answer) else step))
            return True
        if self._can_score(case, answer) and self._is_at_scoring_radius(case, radius):
            self.last_loss = value = loss(case, answer)
            self.ties = self.ties + 1 if value == self.loss else 0
            if self.ties >= _TIE_LIMIT:
                self.loss = math.inf
            elif value < self.loss:
                self.direction, self.loss, self.radius = direction, value, case.bound or self.radius
                return True
        return False

    def observe(self, case: Case, probe: Pixels, answer: Answers) -> None:
        """`learn` from a probe that another search made in its own way."""
        if case.meets(answer) or (self._can_score(case, answer) and loss(case, answer) <= self.loss):
            direction, radius = case.direction_to(probe)
            if radius > 0:
                self.learn(case, direction, radius, answer)

    def note_rival(self, case: Case, answer: Answers) -> None:
        if 0 <= (label := int(answer.labels[0])) != case.goal:
            self.rival = label
        elif answer.scores is not None and label >= 0:
            others = np.nan_to_num(answer.scores[0], nan=-np.inf, neginf=-np.inf)
            others[case.goal] = -np.inf
            if np.isfinite(others.max()):
                self.rival = int(others.argmax())

    def step_out(self) -> None:
        """It may go past the point's own distance, which lets a search leave a dead end."""
        self.streak = min(self.streak, 0) - 1
        self.radius *= math.exp(_STEP_OUT * 1.3 ** min(max(0, -self.streak - 6), 15))
        self.radius = min(self.radius, _SLACK * self.nearest)

    def _can_score(self, case: Case, answer: Answers) -> bool:
        return self.ties < _TIE_LIMIT and shows_goal(loss(case, answer))

    def _is_at_scoring_radius(self, case: Case, radius: float) -> bool:
        return radius <= case.bound if case.bound else math.isfinite(self.distance) and radius <= self.radius


def farthest(case: Case) -> float:
    return min(case.widest, _FARTHEST * case.bound or math.inf)


def offer(case: Case, state: SearchState, direction: Floats) -> Step[bool]:
    """Try a direction near the best one with a single query, and return whether it is kept."""
    radius = state.radius
    kept = state.learn(case, direction, radius, (yield case.along(direction, radius)))
    if not kept and not state.scored and math.isfinite(state.distance):
        state.step_out()
    return kept


def offer_and_measure(case: Case, state: SearchState, direction: Floats, precision: float) -> Step[bool]:
    """Offer a direction that may be far better, and find its boundary to within a share `precision`."""
    kept = yield from offer(case, state, direction)
    radius = state.radius
    while not state.has_point:
        # Nothing can rank two directions yet, so the latest stands.
        state.direction = direction
        if radius >= farthest(case):
            # The next descent is made for another radius, where the goal may be easier to meet.
            state.radius = min(radius, (case.bound or state.radius) * _FARTHEST ** (case.rng.random() ** 2))
            return False
        radius = min(2 * radius, farthest(case))
        kept = state.learn(case, direction, radius, (yield case.along(direction, radius)))
    if kept and not state.scored:
        yield from shorten(case, state, precision)
    return kept


def shorten(case: Case, state: SearchState, precision: float) -> Step[None]:
    direction, high = state.direction, state.distance
    latest = high

    def path(radius: float) -> Pixels:
        nonlocal latest
        return case.along(direction, latest := radius)

    search = descend(case, path, high, precision * high, 2 * precision * high)
    probe = next(search, None)
    while probe is not None:
        answer = yield probe
        if case.meets(answer):
            state.learn(case, direction, latest, answer)
        try:
            probe = search.send(answer)
        except StopIteration:
            break
    state.streak = 0
