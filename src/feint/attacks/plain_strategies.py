"""The strategies of `auto` that search around an image's best point, without a surrogate."""

import math
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass
from functools import partial

import numpy as np

from feint.answers import Answers
from feint.attacks.cohort import Cohort
from feint.attacks.scheduler import Cost, Quote, Strategy
from feint.search import Case, Search
from feint.search.driver import single_probes
from feint.search.evolution import WELL_ESTIMATED, Evolution
from feint.search.frequencies import FrequencySearch
from feint.search.gabor import GaborSearch
from feint.search.scores import LABEL_SEARCHES
from feint.search.sparse_rs import sparse_rs
from feint.search.spectrum import Spectrum
from feint.search.square import SHARES, square
from feint.search.state import SearchState
from feint.threat import Ints, Pixels

TURN = 12
"""The probes that an image gets at a time from a search that shows its worth only over several."""
_FEWEST_IMAGES = 4
_ALL_UNDER_WAY = 0.15
"""The share of the budget by which every image has a plain search."""
_LEFT_BEHIND = 0.1
_LABELS_PER_VALUE = 0.3


class _TurnTaking(Strategy):
    """Gives chosen images `probes` probes each, or fewer when the budget would not go round."""

    probes = TURN

    def __init__(self, cohort: Cohort) -> None:
        self._cohort = cohort

    def eligible(self) -> Ints:
        raise NotImplementedError

    def turn(self, case: Case, state: SearchState, probes: int) -> Search:
        raise NotImplementedError

    def quote(self) -> Quote | None:
        return Quote(Cost(self.probes), 4 * len(self.eligible()), _FEWEST_IMAGES)

    def run(self, units: int) -> None:
        cohort = self._cohort
        while units > 0 and len(images := cohort.choose(units, self.eligible())):
            waiting = max(len(images), len(cohort.untried(cohort.open())))
            probes = int(np.clip(cohort.left().queries / waiting, 1, self.probes))
            cohort.take_turns(images, partial(self.turn, probes=probes), self.name)
            units -= len(images)


@dataclass
class _Paused:
    probes: Generator[Pixels, Answers]
    probe: Pixels | None
    gap: float
    """The image's gap at the end of this search's last turn."""
    behind: float = 0
    """What other strategies have gained on the image since this search began."""


class PlainSearch(_TurnTaking):
    """The plain search that suits the threat. One that is left behind starts again from the best point."""

    name = "search"

    def __init__(self, cohort: Cohort, *, last_resort: bool) -> None:
        """As a `last_resort` it takes only images that have been tried, since its first example is a distant one."""
        super().__init__(cohort)
        self._last_resort = last_resort
        self._paused: dict[int, _Paused] = {}

    def eligible(self) -> Ints:
        """While the budget is young only a few are under way, so that their examples can be reused on the rest."""
        cohort, images = self._cohort, self._cohort.open()
        broken = len(cohort.images) - len(images)
        most = 2 * _FEWEST_IMAGES + broken // 4 + math.ceil(len(images) * cohort.share_spent() / _ALL_UNDER_WAY)
        if self._last_resort:
            images = images[cohort.arena.charges()[images] > 1]
        going = [at for at in images.tolist() if at in self._paused and self._can_go_on(at)]
        waiting = sorted((at for at in images.tolist() if at not in self._paused), key=cohort.gap)
        return np.array(going + waiting[: max(0, most - len(going))], np.int64)

    def _can_go_on(self, image: int) -> bool:
        return self._paused[image].probe is not None or self._is_behind(image)

    def _is_behind(self, image: int) -> bool:
        paused = self._paused[image]
        return paused.behind + paused.gap - self._cohort.gap(image) > _LEFT_BEHIND

    def turn(self, case: Case, state: SearchState, probes: int) -> Search:
        cohort, image = self._cohort, case.index
        if image not in self._paused or self._is_behind(image):
            search = single_probes(case, _plain_search(case, state))
            self._paused[image] = _Paused(search, next(search, None), cohort.gap(image))
        paused = self._paused[image]
        paused.behind += paused.gap - cohort.gap(image)
        try:
            for _ in range(probes):
                if paused.probe is None:
                    return
                state.observe(case, paused.probe, answer := (yield paused.probe))
                try:
                    paused.probe = paused.probes.send(answer)
                except StopIteration:
                    paused.probe = None
        finally:
            paused.gap = cohort.measure(image)


def _plain_search(case: Case, state: SearchState) -> Search:
    warm = None
    if state.has_point:
        warm = case.along(state.direction, state.radius if state.scored else state.distance)
    if case.threat.sparse:
        return sparse_rs(case, warm)
    if case.threat.access == "scores":
        # Large squares would paint over the point.
        return square(case, warm, share=None if warm is None else SHARES[case.threat.norm] / 2)
    return LABEL_SEARCHES[case.threat.norm](case, warm)


class Evolve(_TurnTaking):
    """Estimates the gradient from labels. That pays only after many probes, so it keeps to the images it has begun."""

    name = "evolution"
    probes = WELL_ESTIMATED

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        self._searches = defaultdict[int, Evolution](Evolution)

    def eligible(self) -> Ints:
        cohort, images = self._cohort, _with_dense_points(self._cohort, scored=False)
        begun = np.array([state.evidence >= WELL_ESTIMATED for state in cohort.of(images)[1]], bool)
        # A label tells of one dimension, so a few are lost on a large image.
        if cohort.left().queries < _LABELS_PER_VALUE * cohort.arena.images[0].size and not begun.any():
            return images[:0]
        waiting = sorted(images[~begun].tolist(), key=cohort.gap)
        room = max(_FEWEST_IMAGES - begun.sum(), begun.sum() // 2)
        return np.array(images[begun].tolist() + waiting[:room], np.int64)

    def turn(self, case: Case, state: SearchState, probes: int) -> Search:
        return self._searches[case.index].turn(case, state, self._cohort.noise, probes)


class Frequencies(_TurnTaking):
    """Estimates the gradient from scores."""

    name = "frequencies"

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        spectrum = Spectrum(cohort.arena.images.shape[1:])
        self._searches = defaultdict[int, FrequencySearch](partial(FrequencySearch, spectrum))

    def eligible(self) -> Ints:
        return _with_dense_points(self._cohort, scored=True)

    def turn(self, case: Case, state: SearchState, probes: int) -> Search:
        return self._searches[case.index].turn(case, state, self._cohort.clean_loss(case.index), probes)


class Gabor(_TurnTaking):
    """Adds waves to the best point, of the kinds that have helped other images."""

    name = "gabor"

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        self._search = GaborSearch()

    def eligible(self) -> Ints:
        threat = self._cohort.arena.threat
        can_begin = threat.eps and threat.access == "label" and not (threat.targeted or threat.sparse)
        return self._cohort.open() if can_begin else _with_dense_points(self._cohort, scored=False)

    def turn(self, case: Case, state: SearchState, probes: int) -> Search:
        for _ in range(probes):
            if not state.scored:
                yield from self._search.step(case, state)


def _with_dense_points(cohort: Cohort, *, scored: bool) -> Ints:
    images = np.empty(0, np.int64) if cohort.arena.threat.sparse else cohort.with_points()
    return images.compress([state.scored == scored for state in cohort.of(images)[1]])
