"""A search in which surrogates propose and queries only check, after GFCS (Lord et al., 2022)."""

import math
from functools import cache

import numpy as np

from feint.search.case import Case, Search, length, log_uniform, standardised
from feint.search.credit import Credit
from feint.search.scores import shows_goal
from feint.search.sparse import varied
from feint.search.square import random_window
from feint.search.state import SearchState, offer, offer_and_measure
from feint.threat import Floats

_STEPS = (0.06, 0.4)
"""The range of a step, as a share of the direction's length."""
_SCATTER = (0.25, 3)
_SPARSE_TRIES, _SPARSE_SHARES = 3, (0.05, 0.4)
_WINDOW_SHARES = (0.25, 0.7)


def guided_turn(case: Case, state: SearchState, proposal: Floats, slope: Floats, windows: int) -> Search:
    """Offer the surrogates' `proposal`, and then a step along `slope` within each of `windows` random squares."""
    if not state.has_point:
        yield from offer_and_measure(case, state, proposal, 0.1)
        return
    yield from offer(case, state, proposal)
    for _ in range(windows):
        share = log_uniform(case.rng, *_WINDOW_SHARES)
        window, part = random_window(case, math.ceil(share * max(case.image.shape[1:]))), np.zeros_like(slope)
        part[window] = slope[window]
        yield from offer(case, state, stepped(state.direction, part, step_size(case)))


def sparse_turn(case: Case, state: SearchState, proposal: Floats, slope: Floats, credit: Credit) -> Search:
    """Draw a part of the pixels or of the patch anew, where `slope` suggests."""
    if not state.has_point:
        yield from guided_turn(case, state, proposal, slope, 0)
        return
    for _ in range(_SPARSE_TRIES):
        best, lowest, share = (
            case.steepest(state.direction, state.radius),
            state.loss,
            log_uniform(case.rng, *_SPARSE_SHARES),
        )
        change = varied(case, best, math.ceil(state.radius), share, slope, credit)
        yield from offer(case, state, standardised(change))
        if shows_goal(max(state.last_loss, lowest)):
            credit.update(best, change, state.last_loss - lowest)


def step_size(case: Case) -> float:
    return log_uniform(case.rng, *_STEPS)


def stepped(direction: Floats, step: Floats, size: float) -> Floats:
    """The direction keeps its length, which says how much evidence stands behind it."""
    if not (before := length(direction)):
        return step
    moved = direction + step * np.float32(size * before / (length(step) or 1))
    return moved * np.float32(before / (length(moved) or 1))


def scattered(case: Case, direction: Floats) -> Floats:
    """A start for a new descent: the direction, mixed with blotches of noise."""
    _, height, width = direction.shape
    blotches = _blur(height) @ case.rng.standard_normal(direction.shape, np.float32) @ _blur(width).T
    return standardised(direction) + standardised(blotches) * np.float32(log_uniform(case.rng, *_SCATTER))


@cache
def _blur(side: int) -> Floats:
    weights = (np.abs(np.arange(side)[:, None] - np.arange(side)) <= 2).astype(np.float32)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
