"""Square waves as changes. Many convolutional networks fall to one near the finest that an image can hold."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from feint.threat import Floats

_COLOURS = ((1, 1, 1), (1, -1, 1), (1, 1, -1), (-1, 1, 1))
_PHASE = 0.3
"""Keeps the zeros of a regular wave off the pixels."""
_JITTER = 0.05
_GENERATIONS = (160, 60, 24, 10, 4)
_LEAST_TRIES = 6


class Wave(NamedTuple):
    """Frequencies are in cycles a pixel, and `colour` has a sign for each channel."""

    down: float
    across: float
    colour: tuple[int, ...] = _COLOURS[0]

    def signs(self, shape: tuple[int, ...]) -> Floats:
        channels, height, width = shape
        cycles = self.down * np.arange(height)[:, None] + self.across * np.arange(width)
        colour = np.array(self.colour[:channels])[:, None, None]
        return np.asarray(np.sign(np.cos(2 * np.pi * cycles + _PHASE)) * colour, np.float32)

    def varied(self, rng: np.random.Generator) -> Wave:
        return Wave(rng.normal(self.down, _JITTER), rng.normal(self.across, _JITTER), self.colour)


REGULAR = [Wave(*cycles) for cycles in ((0, 0.5), (0.5, 0), (0.5, 0.5), (0, 0.25), (0.25, 0), (0.25, 0.25))]


def strongest_wave(
    count_fooled: Callable[[Wave, int], int], queries: int, rng: np.random.Generator
) -> tuple[Wave, float]:
    """Breed waves within `queries`, and return the best with its share of successes.

    `count_fooled` tries a wave on so many images. Each generation is smaller than the last, and tried on more.
    """
    each_generation = queries // len(_GENERATIONS)
    shrink = min(1, each_generation / (_LEAST_TRIES * _GENERATIONS[0]))
    hits: Counter[Wave] = Counter()
    tries: Counter[Wave] = Counter()
    waves = REGULAR + [
        Wave(rng.uniform(-0.5, 0.5), rng.uniform(0, 0.5), _COLOURS[rng.integers(len(_COLOURS)) * rng.integers(2)])
        for _ in range(_GENERATIONS[0])
    ]
    for size in (max(2, int(shrink * size)) for size in _GENERATIONS):
        if tries:
            waves = waves[: size // 2] + [wave.varied(rng) for wave in waves[: size // 2]]
        for wave in (waves := waves[:size]):
            hits[wave] += count_fooled(wave, each_generation // size)
            tries[wave] += each_generation // size
        waves.sort(key=lambda wave: -hits[wave] / (tries[wave] + _LEAST_TRIES))
    return waves[0], hits[waves[0]] / max(1, tries[waves[0]])
