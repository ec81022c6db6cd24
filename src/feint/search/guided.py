"""A search in which surrogates propose and queries only check. Labels or scores, L∞ or L2.

Each turn offers the surrogates' own next point, then changes one window at a time, mostly as their gradient
suggests. With scores, an offer is kept if it lowers the loss. With labels, it is kept if it meets the goal at a
radius that tracks the boundary: a step in after each success, and a smaller step out after each failure.
"""

import math
from dataclasses import dataclass

import numpy as np

from feint.search.case import Case, Search, Step, length, unit
from feint.search.noise import noise
from feint.search.scores import loss, shows_goal
from feint.search.square import random_window
from feint.search.starts import find_start
from feint.threat import WHITE, Floats, Threat

_STEP_IN = 0.01
_STEP_OUT = _STEP_IN / 3
"""In balance one offer in four succeeds, so the current point lies just short of the goal and only gains are kept."""
_LARGEST_STEP = 0.15
_FARTHEST = 4
"""In bounds. Further out, the boundary says little about what works inside."""
_FIRST_LEVELS = 8
_TIE_LIMIT = 30
_L2_STRIDE = 0.15
_SIDESTEP, _SIDE_GAIN = 0.45, 0.03


@dataclass
class Foothold:
    """What a search keeps between turns. The current point is `radius` × `direction`, which has norm 1."""

    direction: Floats
    velocity: Floats
    """The running mean of the surrogates' gradients."""
    radius: float
    loss: float = math.inf
    """At the current point. While it is infinite, the search goes by labels."""
    reached: bool = False
    """Whether any offer has met the goal, at any radius."""
    streak: int = 0
    """Successes in a row or, when negative, failures."""
    ties: int = 0
    ignored: int = 0
    """Turns since the surrogates' own point was last kept."""
    turns: int = 0

    @classmethod
    def first(cls, shape: tuple[int, ...], threat: Threat) -> "Foothold":
        unbounded = _FIRST_LEVELS * (1 if threat.norm == "linf" else math.sqrt(math.prod(shape)))
        return cls(np.zeros(shape, np.float32), np.zeros(shape, np.float32), threat.radius if threat.eps else unbounded)

    def gap(self, bound: float) -> float:
        """Grows with the queries that the image is likely to need still."""
        return 0.1 + self.loss / 10 if math.isfinite(self.loss) else 0.05 + math.log(self.radius / bound)


@dataclass(frozen=True)
class Advice:
    """The surrogates' next direction, and the way each value should move, with a mean square of 1."""

    direction: Floats
    slope: Floats
    velocity: Floats
    windows: int
    """How many random changes to try after the direction."""


def guided_turn(case: Case, hold: Foothold, advice: Advice) -> Search:
    hold.turns += 1
    kept = yield from _offer(case, hold, advice.direction)
    hold.ignored = 0 if kept else hold.ignored + 1
    if kept or advice.windows:
        hold.velocity = advice.velocity
    if not hold.reached and math.isinf(hold.loss):
        # No answer can rank two points yet, so the surrogates have the last word.
        hold.direction = advice.direction
        yield from _reach(case, hold)
        if not hold.reached:
            return
    for _ in range(advice.windows):
        if case.threat.norm == "l2" and math.isinf(hold.loss):
            yield from _probe_sideways(case, hold)
        else:
            yield from _offer(case, hold, _change_window(case, hold, advice.slope))


def _probe_sideways(case: Case, hold: Foothold) -> Step[None]:
    """Under L2 a gain is too small for one label to show, so probe far along the boundary and move only a little."""
    change = np.float32(hold.radius) * hold.direction
    sideways = case.feasible(change + noise(case, 1, None)[0] * (0.05 * hold.radius + np.abs(change)) * 0.3) - change
    sideways = unit(sideways - hold.direction * np.vdot(sideways, hold.direction)) * np.float32(hold.radius)
    met = yield from case.fools(case.apply(change + _SIDESTEP * sideways))
    hold.direction = _direction_of(case.feasible(change + (_SIDE_GAIN if met else -_SIDE_GAIN) * sideways))


def _direction_of(change: Floats) -> Floats:
    return change / np.float32(length(change) or 1)


def _reach(case: Case, hold: Foothold) -> Step[None]:
    """Without a bound any example is better than none, so in the end start from another image."""
    far = not case.bound and hold.radius >= _farthest(case) / 2
    if far and hold.turns % 8 == 0 and (change := (yield from find_start(case))) is not None:
        hold.radius = case.size(change)
        hold.direction, hold.reached = change / np.float32(hold.radius), True


def _offer(case: Case, hold: Foothold, direction: Floats) -> Step[bool]:
    change = np.float32(hold.radius) * direction
    answer = yield case.within(change, case.bound) if hold.radius <= case.bound else case.apply(change)
    value, met = loss(case, answer), case.meets(answer)
    scored = shows_goal(value) and hold.ties < _TIE_LIMIT and (hold.reached or bool(case.bound))
    if scored and not met and (hold.radius <= case.bound or not case.bound):
        hold.ties = hold.ties + 1 if value == hold.loss else 0
        if kept := value < hold.loss:
            hold.direction, hold.loss, hold.streak = direction, value, 0
        return kept
    if math.isfinite(hold.loss) and not met and hold.ties < _TIE_LIMIT:
        return False
    if met:
        hold.direction, hold.reached = direction, True
    _move_radius(case, hold, met, scored)
    return met


def _move_radius(case: Case, hold: Foothold, met: bool, scored: bool) -> None:
    hold.streak = max(hold.streak, 0) + 1 if met else min(hold.streak, 0) - 1
    pace = 1 if case.threat.norm == "linf" else 2.5  # under L2, only one query a turn moves the radius
    if met:
        step = -min(_LARGEST_STEP, pace * _STEP_IN * (3 if scored else 1) * 1.6 ** min(hold.streak - 1, 9))
    elif hold.reached:
        step = min(_LARGEST_STEP, pace * _STEP_OUT * 1.3 ** min(max(0, -hold.streak - 6), 20))
    else:
        step = _LARGEST_STEP * (1 if case.bound else 3)
    hold.radius = min(max(hold.radius * math.exp(step), case.bound or 0.6), _farthest(case))
    hold.loss = math.inf


def _farthest(case: Case) -> float:
    whole_range = WHITE * (1 if case.threat.norm == "linf" else math.sqrt(len(case.free)))
    return max(case.bound, min(whole_range, _FARTHEST * case.bound or math.inf))


def _change_window(case: Case, hold: Foothold, slope: Floats) -> Floats:
    """The longer the surrogates have been wrong, the more windows are plain random squares."""
    rng, longer = case.rng, max(case.image.shape[1:])
    trust = 0 if rng.random() < min(0.5, hold.ignored / 50) else 0.3 * 8 ** rng.random()
    window = random_window(case, max(2, round(longer / 16 * 5 ** rng.random())))
    push = np.float32(trust) * slope[window] + rng.standard_normal((len(slope), 1, 1), np.float32)
    direction = hold.direction.copy()
    if case.threat.norm == "linf":
        direction[window] = np.sign(push - 0.3 * direction[window])
        return case.masked(direction)
    direction[window] += push * np.float32(1 / hold.radius)
    step = unit(case.feasible(hold.radius * direction) - case.feasible(hold.radius * hold.direction))
    return _direction_of(case.feasible(hold.radius * (hold.direction + _L2_STRIDE * step)))
