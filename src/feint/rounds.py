"""What each round of learning costs. It is known without torch, which an audit that needs no round never loads."""

import math
from typing import NamedTuple

from feint.arena import Arena

_BUDGET_SHARE = 0.25
_BLENDS_PER_IMAGE = 40


class Round(NamedTuple):
    answers: float
    """The share of all the planned answers that are in by its end."""
    arithmetic: float
    """Its share of the allowance."""


ROUNDS = (Round(0.25, 0.05), Round(0.5, 0.13), Round(1, 0.33))


def labels_are_free(arena: Arena) -> bool:
    """The pool's own labels stand in for the model's, unless the model has scores to add."""
    return arena.pool_labels is not None and arena.clean.scores is None


def planned_answers(arena: Arena, number: int) -> tuple[int, int]:
    """How many images of the pool, and how many blends of images, are labelled by the end of a round."""
    pool = len(arena.pool)
    if labels_are_free(arena):
        return math.ceil(ROUNDS[number].answers * pool), 0
    blends = max(pool, _BLENDS_PER_IMAGE * len(arena.images))
    wanted = math.ceil(ROUNDS[number].answers * min(pool + blends, _BUDGET_SHARE * arena.budget))
    return min(pool, wanted), max(0, wanted - pool)


def queries_for(arena: Arena, number: int) -> int:
    before = sum(planned_answers(arena, number - 1)) if number else 0
    return 0 if labels_are_free(arena) else sum(planned_answers(arena, number)) - before
