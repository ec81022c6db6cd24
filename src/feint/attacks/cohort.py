"""The images that are searched together: their best points, how far they have got, and whose turn it is."""

import math
from collections.abc import Callable

import numpy as np

from feint.answers import Answers
from feint.arena import Arena, Watcher
from feint.arithmetic import Arithmetic
from feint.attacks.scheduler import Cost
from feint.search import Case, Driver, Search
from feint.search.driver import case_of, draw_dither
from feint.search.evolution import Noise
from feint.search.scores import loss, shows_goal
from feint.search.state import SearchState
from feint.threat import Floats, Ints, Pixels

_NEARLY_BROKEN = 0.6
"""What an image counts for at a gap of 0, beside 1 once it is broken."""
_FALL_WITH_GAP = 3
_REAL_GAIN, _IMPATIENCE = 0.04, 3
_LEAST_CHANCE = 0.03
_FOCUS, _FAVOURED = 3, 0.15

Turn = Callable[[Case, SearchState], Search]


class Cohort:
    """The scheduler's job. It may spend `queries`, and that share of the arithmetic."""

    def __init__(self, arena: Arena, images: Ints, queries: int, arithmetic: Arithmetic, *, focus: bool) -> None:
        self.arena, self.images, self._arithmetic, self._focus = arena, images, arithmetic, focus
        self._first = Cost(arena.spent, arithmetic.used)
        self._queries, self._repeats = queries, 0
        dither = draw_dither(arena)
        self.cases = {at: case_of(arena, at, arena.rng("turns", at, arena.spent), dither) for at in images.tolist()}
        self.states = {image: SearchState.first(case) for image, case in self.cases.items()}
        self.noise = Noise(arena.images.shape[1:])
        self.watcher: Watcher = lambda pixels, owners, answers: None
        self._rng = arena.rng("focus", arena.spent)
        clean = {image: loss(case, arena.clean[image : image + 1]) for image, case in self.cases.items()}
        self._clean_losses = {image: value for image, value in clean.items() if shows_goal(value)}
        self._typical_loss = max(1e-3, float(np.median(list(self._clean_losses.values()) or [1])))
        self._gaps = np.zeros(len(arena.images))
        self._marked_gaps, self._marked_charges = np.full_like(self._gaps, np.inf), np.zeros_like(self._gaps)
        """At each image's last real gain. One that has stalled may be as near as it can ever get."""
        self._measure(images)

    def open(self) -> Ints:
        return np.intersect1d(self.images, self.arena.unsolved(), assume_unique=True)

    def untried(self, images: Ints) -> Ints:
        return images.compress(self.arena.charges()[images] <= 1)

    def with_points(self) -> Ints:
        """The open images on which answers can tell a better direction from a worse one."""
        return np.array([image for image in self.open().tolist() if self.states[image].has_point], np.int64)

    def of(self, images: Ints) -> tuple[list[Case], list[SearchState]]:
        return [self.cases[image] for image in images.tolist()], [self.states[image] for image in images.tolist()]

    def gap(self, image: int) -> float:
        return float(self._gaps[image])

    def clean_loss(self, image: int) -> float:
        """A usual one stands in where the clean answer does not show the goal."""
        return self._clean_losses.get(image, self._typical_loss)

    def left(self) -> Cost:
        queries = min(self.arena.remaining, self._queries - self.spent().queries) if len(self.open()) else 0
        return Cost(queries, self._arithmetic.left * queries / max(1, self.arena.remaining))

    def spent(self) -> Cost:
        return Cost(
            self.arena.spent - self._first.queries, self._arithmetic.used - self._first.arithmetic, self._repeats
        )

    def share_spent(self) -> float:
        return self.spent().queries / self._queries

    def progress(self) -> float:
        """In broken images. One that is near counts for a part, since successes alone are too sparse to steer by."""
        solved = len(self.images) - len(images := self.open())
        if self.arena.threat.eps is None:
            return solved - float(self._gaps[self.images].sum())
        return solved + _NEARLY_BROKEN * float(np.exp(-_FALL_WITH_GAP * self._gaps[images]).sum())

    def choose(self, most: int, among: Ints | None = None) -> Ints:
        """Untried images come first. Then those near their goal are favoured, the more so as the budget runs out."""
        if self.left().queries <= 0:
            return np.empty(0, np.int64)
        images = self._rng.permutation(self.open() if among is None else among)
        if len(untried := self.untried(images)):
            return untried[:most]
        if self.arena.threat.eps is None or not self._focus or not len(images):
            return images[:most]
        gained = images.compress(self._gaps[images] < self._marked_gaps[images] - _REAL_GAIN)
        self._marked_gaps[gained], self._marked_charges[gained] = self._gaps[gained], self.arena.charges()[gained]
        charges = self.arena.charges()[images]
        stalled = charges - self._marked_charges[images]
        fair_share = charges.mean() + self.left().queries / len(images)
        gaps = (np.maximum(self._gaps[images], 0) + 0.05) * (1 + _IMPATIENCE * stalled / fair_share)
        sharpness = _FOCUS * (0.5 + self.share_spent())
        chances = np.maximum(_LEAST_CHANCE, (np.quantile(gaps, _FAVOURED) / gaps) ** sharpness)
        return images.compress(self._rng.random(len(images)) < chances)[:most]

    def take_turns(self, images: Ints, turn: Turn, stage: str) -> None:
        def search(case: Case) -> Search:
            return turn(self.cases[case.index], self.states[case.index])

        def watch(pixels: Pixels, owners: Ints | None, answers: Answers) -> None:
            self._repeats += len(answers)
            self.watcher(pixels, owners, answers)

        try:
            paid = Driver(self.arena.watched_by(watch), search, images, stage).advance(int(self.left().queries))
            self._repeats -= paid
        finally:
            self._measure(images)

    def measure(self, image: int) -> float:
        """Bring the image's gap up to date with its state."""
        case, state = self.cases[image], self.states[image]
        if case.bound and not state.has_point and image in self._clean_losses:
            self._gaps[image] = self._clean_losses[image] / self._typical_loss
        else:
            self._gaps[image] = state.gap(case, self._typical_loss)
        return self.gap(image)

    def _measure(self, images: Ints) -> None:
        for image in images.tolist():
            self.measure(image)

    def saved(self) -> tuple[dict[str, Floats], dict[str, dict[str, float]]]:
        """The open images' directions, and the rest of their states."""
        states = {str(image): self.states[image] for image in self.open().tolist()}
        directions: dict[str, Floats] = {image: state.direction.astype(np.float16) for image, state in states.items()}
        return directions, {image: vars(state) | {"direction": math.nan} for image, state in states.items()}

    def restore(self, directions: dict[str, Floats], facts: dict[str, dict[str, float]]) -> None:
        for image in self.states.keys() & map(int, directions):
            vars(self.states[image]).update(facts[str(image)], direction=directions[str(image)].astype(np.float32))
        self._measure(self.images)
