"""Adds Gabor patches, which are waves under a Gaussian window, to an image's best direction.

Some networks answer to a few frequencies and colours far more than their gradient shows, on most images alike.
So the patches that have helped any image are varied and tried on the others.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from feint.search.case import Case, Step, log_uniform, standardised
from feint.search.state import SearchState, farthest, shorten
from feint.threat import Floats

_WIDTHS, _HEIGHTS = (0.12, 1.0), (0.7, 5.0)
"""The ranges of new patches: as a share of the image's side, and beside a direction with a mean square of 1."""
_FREQUENCY_JITTER, _JITTER = 0.08, 0.3
_PARENTS = 200
_LEAST_NEW, _PARENTS_FOR_HALF = 0.15, 10
"""The share of patches that have no parent falls to the first as parents are found."""
_LEAST_GAIN, _PRECISION = 0.02, 0.03
"""Shares of the distance: by which a patch must bring the boundary nearer, and to which that is then found."""


class Patch(NamedTuple):
    frequency: Floats
    """Cycles a pixel, down and across."""
    colour: Floats
    width: float
    height: float

    @classmethod
    def random(cls, channels: int, rng: np.random.Generator) -> Patch:
        angle, cycles = rng.uniform(0, math.pi), rng.uniform(0, math.sqrt(0.5))
        width, height = log_uniform(rng, *_WIDTHS), log_uniform(rng, *_HEIGHTS)
        return cls(cycles * np.array([math.sin(angle), math.cos(angle)]), rng.normal(size=channels), width, height)

    def varied(self, rng: np.random.Generator) -> Patch:
        frequency = rng.normal(self.frequency, _FREQUENCY_JITTER * math.hypot(*self.frequency))
        width, height = rng.lognormal(np.log([self.width, self.height]), _JITTER)
        return Patch(frequency, rng.normal(standardised(self.colour), _JITTER), width, height)

    def placed(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """With a random centre and phase."""
        down, across = (
            np.exp(2j * np.pi * (cycles * offsets + rng.random()) - (offsets / (self.width * side)) ** 2 / 2)
            for side, cycles in zip(shape[1:], self.frequency, strict=True)
            for offsets in [np.arange(side) - rng.uniform(0.1, 0.9) * side]
        )
        colour = self.height * standardised(self.colour)
        return np.multiply.outer(colour.astype(np.float32), np.outer(down, across).real.astype(np.float32))


class GaborSearch:
    """Goes by labels. One is shared by all the images."""

    def __init__(self) -> None:
        self._parents = deque[tuple[Patch, float]](maxlen=_PARENTS)

    def step(self, case: Case, state: SearchState) -> Step[None]:
        patch = self._draw(case)
        direction = standardised(standardised(state.direction) + case.masked(patch.placed(case.image.shape, case.rng)))
        before = state.distance if state.has_point else farthest(case)
        radius = max(case.bound, (1 - _LEAST_GAIN) * before)
        if state.learn(case, direction, radius, (yield case.along(direction, radius))):
            if not state.scored:
                yield from shorten(case, state, _PRECISION)
            if state.distance < before:
                self._parents.append((patch, math.log(before / state.distance)))

    def _draw(self, case: Case) -> Patch:
        if case.rng.random() < max(_LEAST_NEW, 1 / (1 + len(self._parents) / _PARENTS_FOR_HALF)):
            return Patch.random(len(case.image), case.rng)
        gains = np.array([gain for _, gain in self._parents])
        return self._parents[case.rng.choice(len(gains), p=gains / gains.sum())][0].varied(case.rng)
