"""One image as a search sees it. Points and distances are in grey levels."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import cast

import numpy as np

from feint.answers import Answers
from feint.constraints import Room
from feint.threat import WHITE, Floats, Ints, Pixels, Threat

type Point = Pixels | Floats
type Step[Result] = Generator[Point, Answers, Result]
"""Yields a CHW probe or an NCHW stack of probes, is sent their answers, and returns a result."""
type Search = Step[None]


def length(change: Floats) -> float:
    return math.sqrt(np.vdot(change, change))


def unit(change: Floats) -> Floats:
    return change / (length(change) or 1.0)


def standardised(direction: Floats) -> Floats:
    """Scaled to a mean square of 1."""
    return unit(direction) * np.float32(math.sqrt(direction.size))


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def clipped(values: Floats, low: float, high: float, out: Floats | None = None) -> Floats:
    """`np.clip`, whose checks cost more than its work on one small image."""
    raised: Floats = np.maximum(values, low, out=out)
    np.minimum(raised, high, out=raised)
    return raised


def to_pixels(points: Point) -> Pixels:
    if points.dtype == np.uint8:
        return cast(Pixels, points)
    rounded = np.rint(points)
    return clipped(rounded, 0, WHITE, out=rounded).astype(np.uint8)


@cache
def _every_index(size: int) -> Ints:
    return np.arange(size)


@dataclass(frozen=True)
class Case:
    """Nothing here depends on the budget or on other searches, so a search repeats itself when it is replayed."""

    index: int
    image: Pixels
    goal: int
    """The class to reach in a targeted run, and otherwise the class to leave."""
    threat: Threat
    rng: np.random.Generator
    starts: Callable[[], Iterator[Pixels]]
    """Images that may meet the goal, the likeliest first."""
    dither: Floats
    """A fixed offset under half a level for each value. It lets a change finer than the grid move some pixels."""

    @cached_property
    def origin(self) -> Floats:
        return self.image.astype(np.float32)

    @cached_property
    def free(self) -> Ints:
        """The flat indices of the values that may change."""
        mask = self.threat.mask
        return (
            _every_index(self.image.size) if mask is None else np.flatnonzero(np.broadcast_to(mask, self.image.shape))
        )

    @cached_property
    def bound(self) -> float:
        """The distance at which an example is close enough, or 0 without a bound."""
        return 0.0 if self.threat.eps is None else self.threat.radius

    def masked(self, change: Floats) -> Floats:
        return change if self.threat.mask is None else change * self.threat.mask

    def change_to(self, point: Point) -> Floats:
        """The change that comes nearest to `point` within the mask and the range of a pixel."""
        return self.masked(clipped(point.astype(np.float32, copy=False), 0, WHITE) - self.origin)

    def feasible(self, change: Floats) -> Floats:
        return self.change_to(self.origin + change)

    @cached_property
    def room(self) -> Room:
        return Room(-self.origin, WHITE - self.origin)

    @cached_property
    def widest(self) -> float:
        """The size of a change from black to white in every value."""
        return self.size(self.masked(np.full_like(self.origin, WHITE)))

    def size(self, change: Floats) -> float:
        """The length of a change in the threat's norm."""
        return float(self.threat.constraint.measure(change).item())

    def project(self, change: Floats, radius: float) -> Floats:
        return cast(Floats, self.threat.constraint.project(change, float(radius)))

    def apply(self, change: Floats) -> Pixels:
        """The image with a change, or a stack of changes, dithered onto the grid."""
        return to_pixels(change + self.dither + self.origin)

    def within(self, change: Floats, radius: float) -> Pixels:
        """Like `apply`, but projected so that it lies within `radius` after rounding."""
        if self.threat.constraint.whole:
            return self.apply(self.project(self.masked(change), math.floor(radius)))
        change, slack = self.project(self.feasible(change), radius), 0.999
        while (reached := length((pixels := self.apply(change)) - self.origin)) > radius * (1 - 1e-5):
            change, slack = change * (slack * radius / reached), slack**2
        return pixels

    def steepest(self, direction: Floats, radius: float) -> Floats:
        """The change of size `radius` that goes furthest along `direction`."""
        change: Floats = self.threat.constraint.steepest(self.masked(direction), float(radius), self.room)
        # Black and white pixels cut a length short, so what is left of it is stretched again.
        for _ in range(0 if self.threat.constraint.whole else 2):
            change = unit(self.feasible(change)) * np.float32(radius)
        return change

    def along(self, direction: Floats, radius: float) -> Pixels:
        """The probe at `radius` along `direction`. Beyond the bound, a radius need not be a whole level."""
        change = self.steepest(direction, radius)
        return self.within(change, radius) if radius <= self.bound else self.apply(change)

    def direction_to(self, probe: Pixels) -> tuple[Floats, float]:
        """The inverse of `along`, as near as rounding allows."""
        change = probe - self.origin
        if self.threat.norm != "linf":
            return standardised(change), self.size(change)
        sizes = np.abs(change)
        widest = float(sizes.max())
        radius = widest - 1 + np.count_nonzero(sizes == widest) / np.count_nonzero(sizes >= widest - 1)
        change[probe == 0], change[probe == WHITE] = -1, 1
        # Unequal weights, so that a small step turns a few of the signs and a larger one more.
        return standardised(self.masked(np.sign(change) * np.abs(self.dither))), radius

    def meets(self, answer: Answers) -> bool:
        """`Answers.meet` for one answer, without the cost of arrays."""
        label = int(answer.labels[0])
        return label == self.goal if self.threat.targeted else 0 <= label != self.goal

    def fools(self, point: Point) -> Step[bool]:
        return self.meets((yield point))
