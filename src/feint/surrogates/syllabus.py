"""Which clean images surrogates learn from."""

import math

import numpy as np

from feint.answers import Answers
from feint.arena import Arena
from feint.surrogates.lessons import Lessons
from feint.threat import Ints

_POOL_BUDGET_SHARE = 0.3
_MIRROR_TRIES = 32
_CHUNK = 4096
_MOST_UNSEEN = 500


def labels_are_free(arena: Arena) -> bool:
    """The pool's own labels stand in for the model's, unless the model has scores to add."""
    return arena.pool_labels is not None and arena.clean.scores is None


def pool_quota(arena: Arena, capacity: int) -> int:
    """How much of the pool is worth using."""
    affordable = capacity if labels_are_free(arena) else int(_POOL_BUDGET_SHARE * arena.budget)
    return min(len(arena.pool), capacity, affordable)


def pool_order(arena: Arena) -> Ints:
    return arena.rng("pool order").permutation(len(arena.pool))


def add_pool_lessons(arena: Arena, lessons: Lessons, used: int, wanted: int) -> int:
    """Add the pool, in the run's own random order, from `used` images up to `wanted`. Returns how many are in."""
    free = labels_are_free(arena)
    rows = pool_order(arena)[used:wanted]
    rows = rows if free else rows[: arena.remaining // 2]
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        pixels = arena.pool[chunk]
        known = Answers(arena.pool_labels[chunk]) if free and arena.pool_labels is not None else None
        lessons.add(pixels, known or arena.ask(pixels, stage="learn"))
    return used + len(rows)


def split_audited_images(arena: Arena, pool: int) -> tuple[Ints, Ints]:
    """Those to train on, which is most of them when the pool is small, and those to judge the surrogates by."""
    order = arena.rng("unseen").permutation(len(arena.images))
    seen = math.ceil(0.75 * len(order)) if pool < 4 * len(order) else 0
    return order[:seen], order[seen:][:_MOST_UNSEEN]


def ignores_mirroring(arena: Arena) -> bool:
    """Whether the model gives mirrored images the same class, as for animals but not for digits or signs."""
    rows = arena.rng("mirror").permutation(np.flatnonzero(arena.attacked))[: min(_MIRROR_TRIES, arena.remaining // 100)]
    if len(rows) < _MIRROR_TRIES // 4:
        return False
    answers = arena.ask(arena.images[rows, :, :, ::-1], stage="learn")
    return bool(np.mean(answers.labels == arena.labels[rows]) >= 0.8)
