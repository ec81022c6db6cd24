"""Where a label search begins: some image, however far away, that meets the goal."""

from collections.abc import Iterator

import numpy as np

from feint.arena import Arena
from feint.search.case import Case, Point, Step, length
from feint.threat import WHITE, Floats, Ints, Pixels

_CANDIDATES = 64
_KNOWN_TRIES = 8
_POOL_TRIES_PER_CLASS = 20
_NOISE_TRIES = 100


def start_points(arena: Arena, image: int) -> Iterator[Pixels]:
    """Audited images answered with the goal, then the pool, then noise.

    Every image tries the unlabelled pool and the noise in the same order, so each of those is paid for once.
    """
    goal, targeted = int(arena.goals[image]), arena.threat.targeted
    yield from _nearest(arena, image, arena.images, np.flatnonzero(arena.clean.meet(goal, targeted)))
    if arena.pool_labels is not None:
        rows = np.flatnonzero((arena.pool_labels == goal) == targeted)
        yield from _nearest(arena, image, arena.pool, rows)
    for row in arena.rng("pool starts").permutation(len(arena.pool))[: _POOL_TRIES_PER_CLASS * arena.classes]:
        yield arena.pool[row]
    rng = arena.rng("noise starts")
    for _ in range(_NOISE_TRIES):
        yield _blocky_noise(rng, arena.images.shape[1:])


def _nearest(arena: Arena, image: int, among: Pixels, rows: Ints) -> Iterator[Pixels]:
    rows = arena.rng("near starts", image).permutation(rows)[:_CANDIDATES]
    origin = arena.images[image].astype(np.float32)
    for row in sorted(rows, key=lambda row: length(among[row] - origin))[:_KNOWN_TRIES]:
        yield among[row]


def _blocky_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Pixels:
    """A model gives nearly all fine noise one class, so the size of the blocks varies."""
    channels, height, width = shape
    cells = int(max(height, width) ** rng.random()) + 1
    coarse = rng.integers(0, WHITE + 1, (channels, cells, cells), np.uint8)
    return coarse[:, np.arange(height) * cells // height][:, :, np.arange(width) * cells // width]


def find_start(case: Case, warm: Point | None = None) -> Step[Floats | None]:
    """A change that meets the goal, or None. A `warm` point that falls short is carried further the same way."""
    if warm is not None and (change := case.change_to(warm)).any():
        for stretch in (1, 1.25, 1.6, 2.5, 4, 8):
            if (yield from case.fools(case.apply(stretched := case.feasible(stretch * change)))):
                return stretched
    for point in case.starts():
        if (yield from case.fools(point)) and (change := case.change_to(point)).any():
            return change
    return None
