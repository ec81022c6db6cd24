"""The default attack: cheap things first, then learning and guided search for what is left."""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from feint.answers import Answers
from feint.arena import Arena
from feint.attacks.guided import Guided
from feint.search.relay import Relay
from feint.search.reuse import try_patterns
from feint.threat import Pixels

_PILOTS = 8
_PLAIN_SHARE = 0.25
_TELLING_QUERIES = 20
"""A pilot with fewer says little about a search."""
_PILOTS_TO_BREAK = 0.75
_PILOTS_TO_RIVAL = 0.25
"""One success may be luck, and a search that breaks few is never worth giving up the surrogates for."""
_REMEMBERED_BYTES = 2**26


@dataclass(frozen=True)
class Auto(Guided):
    """Spends one budget across all the images, on whatever is breaking them. The default."""

    name = "auto"

    reuse: bool = True
    patterns: bool = True
    pilot: bool = True
    learn: bool = True

    def run(self, arena: Arena) -> None:
        answered, opening = _Latest(), arena.store.load("opening")
        donors = opening[1].get("donors", {}) if opening else {}
        rival = 0.0
        if arena.threat.eps is not None and opening is None:
            watched = arena.watched_by(answered.add)
            if self.patterns:
                try_patterns(watched)
            if self.pilot:
                rival = _search_if_enough(watched, Relay(watched, donors, reuse=self.reuse))
            arena.store.save("opening", {}, {"donors": donors})
        if self.learn and arena.remaining and len(arena.unsolved()):
            self._guide(arena, answered.batches, rival)
        Relay(arena, donors, reuse=self.reuse).finish()


def _search_if_enough(arena: Arena, relay: Relay) -> float:
    """If a plain search breaks a few images on a small part of their budget, training would be a waste of time.

    Returns the share that the plain search is likely to break with the whole budget, or 0 if the pilots do not tell.
    """
    if not len(images := arena.rng("pilots").permutation(arena.unsolved())):
        return 0
    whole = max(1, arena.remaining) / len(images)
    pilots, others = np.split(images, [min(_PILOTS, math.ceil(len(images) / 8))])
    each = max(_PLAIN_SHARE * whole, min(whole, _TELLING_QUERIES) if len(pilots) > _PILOTS // 2 else 0)
    if (broken := relay.wave(pilots, each)) >= _PILOTS_TO_BREAK:
        limit = arena.spent + int(each / whole * arena.remaining)
        relay.waves(others, each)
        relay.finish(limit - arena.spent)
        return 0
    return broken if each > whole / 2 and broken >= _PILOTS_TO_RIVAL else 0


class _Latest:
    """The latest answers, kept for surrogates that do not exist yet."""

    def __init__(self) -> None:
        self.batches: deque[tuple[Pixels, Answers]] = deque()
        self._bytes = 0

    def add(self, pixels: Pixels, answers: Answers) -> None:
        self.batches.append((pixels, answers))
        self._bytes += pixels.nbytes
        while self._bytes > _REMEMBERED_BYTES:
            self._bytes -= self.batches.popleft()[0].nbytes
