"""Which clean images surrogates learn from."""

from functools import partial

import numpy as np
import torch

from feint import ranks
from feint.answers import Answers
from feint.arena import Arena
from feint.rounds import labels_are_free
from feint.surrogates.augment import blend
from feint.surrogates.replay_buffer import ReplayBuffer
from feint.surrogates.tensors import to_pixels
from feint.threat import Ints

_MIRROR_TRIES = 32
_CHUNK = 4096
_CHUNK_VALUES = 2**22


def pool_order(arena: Arena) -> Ints:
    return arena.rng("pool order").permutation(len(arena.pool))


def add_pool_images(arena: Arena, buffer: ReplayBuffer, used: int, wanted: int, most_queries: int) -> int:
    """Add the pool, in the run's own random order, from `used` images up to `wanted`. Returns how many are in."""
    free = labels_are_free(arena)
    rows = pool_order(arena)[used:wanted]
    rows = rows if free else rows[:most_queries]
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        pixels = arena.pool[chunk]
        known = Answers(arena.pool_labels[chunk]) if free and arena.pool_labels is not None else None
        buffer.add(pixels, known or arena.ask(pixels, stage="learn"))
    return used + len(rows)


def add_blends(arena: Arena, buffer: ReplayBuffer, originals: int, count: int) -> None:
    """Ask about `count` new images, made from the first `originals` samples."""
    size = max(2, _CHUNK_VALUES // arena.images[0].size)
    for start in range(0, count, size):
        rows = torch.randint(originals, (min(size, count - start),), device=buffer.device)
        # Made on one rank, since another's arithmetic may round a pixel the other way.
        pixels = ranks.agreed(partial(to_pixels, blend(buffer[rows].images)))
        buffer.add(pixels, arena.ask(pixels, stage="learn"))


def ignores_mirroring(arena: Arena) -> bool:
    """Whether the model gives mirrored images the same class, as for animals but not for digits or signs."""
    rows = arena.rng("mirror").permutation(np.flatnonzero(arena.attacked))[: min(_MIRROR_TRIES, arena.remaining // 100)]
    if len(rows) < _MIRROR_TRIES // 4:
        return False
    answers = arena.ask(arena.images[rows, :, :, ::-1], stage="learn")
    return bool(np.mean(answers.labels == arena.labels[rows]) >= 0.8)
