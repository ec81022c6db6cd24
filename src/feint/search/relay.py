"""Plain searches in waves, each of which starts from the changes that broke the waves before it."""

import math
from collections.abc import Iterator

import numpy as np

from feint.arena import Arena
from feint.search.case import Case, Search
from feint.search.cgba import cgba
from feint.search.driver import Driver
from feint.search.rays import rays
from feint.search.reuse import change_that_broke
from feint.search.scores import loss
from feint.search.square import SHARES, square
from feint.threat import Ints

_DONORS = 4
_FIRST_WAVE, _GROWTH = 8, 1.5
_STRAGGLERS = 0.25
"""The share of a wave that the next does not wait for."""


class Relay:
    """`donors` has the broken images that each image tries first. It is fixed once set, so that a search can replay."""

    def __init__(self, arena: Arena, donors: dict[str, list[int]], *, reuse: bool) -> None:
        self._arena, self._reuse, self.donors = arena, reuse, donors
        self._broken: list[int] = []
        """The latest first. A change gets more universal each time that it is handed on."""

    def wave(self, images: Ints, each: float) -> float:
        """Give these images up to `each` queries on average, and return the share that broke."""
        arena = self._arena
        if self._reuse:
            self._note_broken()
            self.donors |= {str(image): self._choose(image) for image in images.tolist()}
        Driver(arena, self._search, images).advance(int(each * len(images)), leaving=_STRAGGLERS)
        return float(np.isfinite(arena.best_levels()[images]).mean())

    def waves(self, images: Ints, each: float) -> None:
        for wave in _growing(images) if self._reuse else ():
            self.wave(wave, each)

    def finish(self, queries: int | None = None) -> None:
        """Carry on with every image that still holds."""
        Driver(self._arena, self._search, self._arena.unsolved()).advance(queries)

    def _note_broken(self) -> None:
        broken = np.flatnonzero(np.isfinite(self._arena.best_levels()))
        self._broken = np.setdiff1d(broken, self._broken).tolist() + self._broken

    def _choose(self, image: int) -> list[int]:
        """Half have the image's own goal. When targeted, no other is of use."""
        arena, broken = self._arena, np.array(self._broken, np.int64)
        alike = arena.goals[broken] == arena.goals[image]
        if arena.threat.targeted:
            return list(broken[alike][:_DONORS].tolist())
        return list(np.concatenate([broken[alike][: _DONORS // 2], broken[~alike][:_DONORS]])[:_DONORS].tolist())

    def _search(self, case: Case) -> Search:
        best, lowest = None, math.inf
        for donor in self.donors.get(str(case.index), []):
            # A random model's success may have been struck out since.
            if np.isinf(self._arena.best_levels()[donor]):
                continue
            point = case.within(change_that_broke(self._arena, donor), case.bound)
            if (value := loss(case, (yield point))) < lowest:
                best, lowest = point, value
        if case.threat.access == "scores":
            # Large squares would paint over what was inherited.
            yield from square(case, best, share=None if best is None else SHARES[case.threat.norm] / 2)
        else:
            # Labels cannot tell which change came nearest, and a poor one is a far worse start than none.
            yield from (rays if case.threat.norm == "linf" else cgba)(case)


def _growing(images: Ints) -> Iterator[Ints]:
    start, size = 0, _FIRST_WAVE
    while start < len(images):
        yield images[start : start + size]
        start, size = start + size, math.ceil(size * _GROWTH)
