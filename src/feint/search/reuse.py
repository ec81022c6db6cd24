"""Changes that cost nothing to think of: plain patterns, and whatever broke another image."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from feint.arena import Arena
from feint.threat import WHITE, Floats, Ints, Pixels
from feint.waves import REGULAR

Change = Callable[[Pixels], Floats]
"""The direction in which to move each of these images."""

_FIRST_TRIES = 6
_WORTHWHILE = 0.1
_BUDGET_SHARE = 0.02
_LEAST_WASTE, _MOST_WASTE = 40, 100
_FINEST, _MOST_MISSES = 3, 8
"""How many regular waves come before all else, and how many variations on those that pay may fail in a row."""
_MOST_AT_ONCE = 256
_MOST_EXAMPLES = 20


def try_patterns(arena: Arena) -> None:
    """Some models fall to stripes or a change of brightness, and then anything cleverer is waste."""
    rng, shape = arena.rng("patterns"), arena.images.shape[1:]
    affordable = max(_BUDGET_SHARE * arena.remaining, min(_LEAST_WASTE, 3 * _BUDGET_SHARE * arena.remaining))
    allowance = min(affordable, _MOST_WASTE + 3 * len(arena.unsolved()))

    def pays(change: Change) -> bool:
        nonlocal allowance
        before = len(images := rng.permutation(arena.unsolved()))
        allowance -= _spread(arena, change, images, "patterns") if allowance > 0 else 0
        return before - len(arena.unsolved()) > _WORTHWHILE * before

    paying = [wave for wave in REGULAR[:_FINEST] if pays(_everywhere(wave.signs(shape)))]
    misses = 0
    while paying and misses < _MOST_MISSES and allowance > 0:
        wave = paying[rng.integers(len(paying))].varied(rng)
        misses = 0 if pays(_everywhere(wave.signs(shape))) else misses + 1
    for change in _plain_changes(arena):
        pays(change)


def reuse_examples(arena: Arena, images: Ints) -> None:
    """Try the changes that broke other images with the same goal."""
    if arena.threat.eps is None:
        return
    rng, allowance = arena.rng("reuse", arena.spent), _BUDGET_SHARE * arena.remaining / 2
    for donor in rng.permutation(np.flatnonzero(np.isfinite(arena.best_levels())))[:_MOST_EXAMPLES]:
        alike = np.intersect1d(images[arena.goals[images] == arena.goals[donor]], arena.unsolved())
        allowance -= _spread(arena, _everywhere(change_that_broke(arena, donor)), rng.permutation(alike), "reuse")
        if allowance <= 0:
            return


def change_that_broke(arena: Arena, image: int) -> Floats:
    """Under L∞, a value that black or white held back gets the change that it would have had."""
    example = arena.best_example(image)
    change: Floats = example.astype(np.float32) - arena.images[image]
    if arena.threat.norm == "linf":
        change[example == 0], change[example == WHITE] = -arena.threat.radius, arena.threat.radius
    return change


def _spread(arena: Arena, change: Change, images: Ints, stage: str) -> int:
    """Try a change on ever more images for as long as it pays. Returns the queries wasted on finding that out."""
    tried, before = 0, len(arena.unsolved())
    while tried < len(images) and arena.remaining:
        chunk = images[tried : tried + min(max(_FIRST_TRIES, tried), _MOST_AT_ONCE, arena.remaining)]
        originals = arena.images[chunk]
        direction = change(originals)
        reach = arena.threat.radius / np.maximum(arena.threat.size(direction), 1e-9)
        arena.ask(arena.threat.snap(originals, originals + direction * reach[:, None, None, None]), chunk, stage)
        tried += len(chunk)
        if before - len(arena.unsolved()) < _WORTHWHILE * tried:
            break
    return max(0, math.ceil(tried - (before - len(arena.unsolved())) / _WORTHWHILE))


def _everywhere(change: Floats) -> Change:
    return lambda images: np.broadcast_to(change.astype(np.float32), images.shape)


def _plain_changes(arena: Arena) -> Iterator[Change]:
    channels, height, width = arena.images.shape[1:]
    rng = arena.rng("stripes")
    yield _everywhere(rng.choice([-1.0, 1.0], (channels, 1, width)))
    yield lambda images: np.sign(images.mean(axis=(1, 2, 3), keepdims=True, dtype=np.float32) - images)
    yield _everywhere(np.ones(1))
    yield _everywhere(rng.choice([-1.0, 1.0], (channels, height, 1)))
    yield _everywhere(-np.ones(1))
    for wave in REGULAR[_FINEST:]:
        yield _everywhere(wave.signs((channels, height, width)))
