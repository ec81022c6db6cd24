"""Runs one search for each of many images, in lockstep, so that their probes fill batches."""

import math
from collections import deque
from collections.abc import Callable, Generator
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import xxhash

from feint.answers import Answers
from feint.arena import Arena
from feint.search.case import Case, Search, to_pixels
from feint.search.starts import start_points
from feint.threat import Bools, Floats, Ints, Pixels

COHORT_VALUES = 2**24
"""The pixel values of all the images whose searches are in memory at once: 111 colour images at 224 px."""
REPEAT_LIMIT = 300
"""A search that repeats its own probes this many times in a row has nothing left to ask."""
_LARGEST_GROUP = 256
_FORGET_AFTER = 100_000
"""Paid queries after which searches forget their probes. One that only repeats itself is soon noticed again."""


def fair_share(arena: Arena, cohort: Ints, waiting: Ints, queries: int) -> float:
    """A cohort's part of `queries`. Past charges count, so that a resumed run does not pay a cohort twice."""
    charges = arena.charges()
    return float((queries + charges[waiting].sum()) * len(cohort) / len(waiting) - charges[cohort].sum())


def cohorts_of(images: Ints, most: int) -> list[Ints]:
    """Groups of at most `most`. They are interleaved, so that they are alike even when the images are sorted."""
    count = -(-len(images) // max(1, most))
    return [images[first::count] for first in range(count)]


def draw_dither(arena: Arena) -> Floats:
    return arena.rng("grain").uniform(-0.499, 0.499, arena.images.shape[1:]).astype(np.float32)


def case_of(arena: Arena, image: int, rng: np.random.Generator, dither: Floats) -> Case:
    starts = partial(start_points, arena, image)
    return Case(image, arena.images[image], int(arena.goals[image]), arena.threat, rng, starts, dither)


class Driver:
    """Shares queries evenly among the searches of `images`, which keep their place between calls to `advance`.

    `name` seeds the searches, and is `stage` unless given. When the images do not fit in one cohort, only the
    latest cohort's searches are kept, and the others regain their place by replay.
    """

    def __init__(
        self,
        arena: Arena,
        make_search: Callable[[Case], Search],
        images: Ints,
        stage: str = "search",
        name: str | None = None,
    ) -> None:
        self._arena, self._make_search, self._stage, self._name = arena, make_search, stage, name or stage
        self._images = np.asarray(images, np.int64)
        self._dither = draw_dither(arena)
        self._cohorts = cohorts_of(self._images, COHORT_VALUES // self._dither.size)
        self._ended = np.zeros(len(arena.images), bool)
        self._loaded: Ints | None = None
        self._queue: deque[_Runner] = deque()
        self._forgot_at = arena.spent

    def active(self) -> Ints:
        """The images that are unsolved and whose search has not ended."""
        return self._open(self._images)

    def advance(self, queries: int | None = None) -> int:
        """Spend `queries`, or the whole budget, or as much as the searches want. Returns the cost."""
        arena, before = self._arena, self._arena.spent

        def left() -> int:
            return arena.remaining if queries is None else min(arena.remaining, before + queries - arena.spent)

        while left() > 0 and (waiting := [each for each in self._cohorts if len(self._open(each))]):
            for place, cohort in enumerate(waiting):
                share = math.floor(fair_share(arena, cohort, np.concatenate(waiting[place:]), left()))
                self._run(cohort, arena.spent + min(share, left()))
        return arena.spent - before

    def _open(self, images: Ints) -> Ints:
        return images[self._open_flags()[images]]

    def _open_flags(self) -> Bools:
        unsolved = np.zeros(len(self._ended), bool)
        unsolved[self._arena.unsolved()] = True
        return unsolved & ~self._ended

    def _run(self, cohort: Ints, limit: int) -> None:
        if self._arena.spent >= limit:
            return
        if self._loaded is not cohort:
            self._queue.clear()
            self._queue.extend(map(self._begin, self._open(cohort).tolist()))
            self._loaded = cohort
        self._queue = deque(self._still_going(list(self._queue)))
        # Two groups take turns in a fixed order: the model answers one while the other works out its next probes.
        groups, largest = (2, _LARGEST_GROUP) if self._arena.concurrent else (1, len(self._queue))
        submitted: deque[_Submitted] = deque()
        while True:
            while len(submitted) < groups and self._queue and (left := limit - self._arena.spent) > 0:
                going = len(self._queue) + sum(len(group.runners) for group in submitted)
                size = min(left, len(self._queue), largest, math.ceil(going / groups))
                submitted.append(self._submit([self._queue.popleft() for _ in range(size)]))
            if not submitted:
                return
            turn = self._collect(submitted.popleft())
            # A repeat is free, so it does not use up the search's turn.
            repeating = turn
            while (repeating := [runner for runner in repeating if runner.repeats]) and self._arena.spent < limit:
                repeating = self._collect(self._submit(repeating))
            self._queue.extend(self._still_going(turn))
            if self._arena.spent - self._forgot_at >= _FORGET_AFTER:
                self._forgot_at = self._arena.spent
                for runner in chain(self._queue, *(group.runners for group in submitted)):
                    runner.seen.clear()

    def _begin(self, image: int) -> _Runner:
        case = case_of(self._arena, image, self._arena.rng(self._name, image), self._dither)
        return _Runner(image, single_probes(case, self._make_search(case)))

    def _submit(self, runners: list[_Runner]) -> _Submitted:
        owners, probes = np.array([runner.image for runner in runners]), [runner.probe for runner in runners]
        return _Submitted(runners, self._arena.submit(np.array(probes), owners, self._stage))

    def _collect(self, group: _Submitted) -> list[_Runner]:
        """Answer one probe of each search, and return those that go on."""
        runners, answers = group.runners, group.collect()
        for row, runner in enumerate(runners):
            runner.take(answers[row : row + 1])
        return self._still_going(runners)

    def _still_going(self, runners: list[_Runner]) -> list[_Runner]:
        self._ended[[runner.image for runner in runners if runner.ended]] = True
        going = self._open_flags()
        return [runner for runner in runners if going[runner.image]]


class _Submitted(NamedTuple):
    runners: list[_Runner]
    collect: Callable[[], Answers]


class _Runner:
    """A search and its next probe.

    Repeats are told from the search's own probes and not from the meter, to which a whole replay is free.
    """

    probe: Pixels

    def __init__(self, image: int, probes: Generator[Pixels, Answers]) -> None:
        self.image, self.repeats, self.ended = image, 0, False
        self._probes = probes
        self.seen: set[int] = set()
        self.take(None)

    def take(self, answer: Answers | None) -> None:
        try:
            self.probe = next(self._probes) if answer is None else self._probes.send(answer)
        except StopIteration:
            self.ended = True
            return
        digest = xxhash.xxh3_64_intdigest(np.ascontiguousarray(self.probe).data)
        self.repeats = self.repeats + 1 if digest in self.seen else 0
        self.seen.add(digest)
        self.ended = self.repeats > REPEAT_LIMIT


def single_probes(case: Case, search: Search) -> Generator[Pixels, Answers]:
    """The search's probes one at a time, on the grid and within the mask."""
    try:
        points = next(search)
        while True:
            pixels = to_pixels(points)
            if case.threat.mask is not None:
                pixels = np.where(case.threat.mask, pixels, case.image)
            if pixels.ndim == case.image.ndim:
                answers = yield pixels
            else:
                parts = []
                for probe in pixels:
                    parts.append((yield probe))
                answers = Answers.join(parts)
            points = search.send(answers)
    except StopIteration:
        return
