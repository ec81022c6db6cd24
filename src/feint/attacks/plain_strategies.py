"""The strategies of `auto` that need no surrogate."""

import math
from collections import defaultdict
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from feint.answers import Answers
from feint.attacks.cohort import Cohort
from feint.attacks.scheduler import Cost, Quote, Strategy
from feint.search import Case, Search
from feint.search.driver import single_probes
from feint.search.evolution import WELL_ESTIMATED, Evolution
from feint.search.frequencies import FrequencySearch
from feint.search.scores import LABEL_SEARCHES
from feint.search.sparse_rs import sparse_rs
from feint.search.spectrum import Spectrum
from feint.search.square import SHARES, square
from feint.search.state import SearchState
from feint.threat import Floats, Ints, Pixels
from feint.waves import REGULAR, Wave

TURN = 12
"""The probes that an image gets at a time from a search that shows its worth only over several."""
_FEWEST_IMAGES = 4
_ALL_UNDER_WAY = 0.15
"""The share of the budget by which every image has a plain search."""
_LEFT_BEHIND = 0.1
_LABELS_PER_VALUE = 0.3
_DONORS = 16


@dataclass
class _Pattern:
    wave: Wave | None = None
    fixed: Floats | None = None
    """With neither, the pattern is a loss of contrast."""
    hits: int = 0
    tried: set[int] = field(default_factory=set)

    def direction(self, case: Case) -> Floats:
        if self.wave:
            return self.wave.signs(case.image.shape)
        if self.fixed is None:
            return np.asarray(case.origin.mean() - case.origin)
        return np.broadcast_to(self.fixed, case.image.shape)


class Patterns(Strategy):
    """Stripes, chequers, brightness and contrast, by Thompson sampling. A wave that works breeds variations."""

    name = "patterns"

    def __init__(self, cohort: Cohort) -> None:
        self._cohort, self._rng = cohort, cohort.arena.rng("patterns", cohort.arena.spent)
        channels, height, width = cohort.arena.images.shape[1:]
        fixed: list[Floats] = [
            self._rng.choice([-1.0, 1.0], shape) for shape in ((channels, 1, width), (channels, height, 1))
        ]
        fixed += [np.ones(1), -np.ones(1)]
        self._patterns = [*map(_Pattern, REGULAR), *(_Pattern(fixed=each.astype("f")) for each in fixed), _Pattern()]

    def quote(self) -> Quote | None:
        threat = self._cohort.arena.threat
        most = min(len(self._patterns) * len(self._cohort.open()), 3 * len(self._patterns) + self._hits())
        return Quote(Cost(1), most, 2 * len(self._patterns)) if threat.eps and not threat.sparse else None

    def run(self, units: int) -> None:
        cohort = self._cohort
        while units > 0 and cohort.left().queries > 0:
            images = cohort.choose(min(units, len(self._patterns) + self._hits()))
            chosen = {image: self._draw(image) for image in images.tolist()}
            self._try({image: pattern for image, pattern in chosen.items() if pattern})
            units -= max(1, len(images))

    def _hits(self) -> int:
        return sum(pattern.hits for pattern in self._patterns)

    def _draw(self, image: int) -> _Pattern | None:
        if not (untried := [pattern for pattern in self._patterns if image not in pattern.tried]):
            return None
        hits, tries = np.array([(pattern.hits, len(pattern.tried)) for pattern in untried]).T
        pattern = untried[int(self._rng.beta(hits + 1, tries - hits + 2).argmax())]
        pattern.tried.add(image)
        return pattern

    def _try(self, chosen: dict[int, _Pattern]) -> None:
        def turn(case: Case, state: SearchState) -> Search:
            pattern = chosen[case.index]
            probe = case.along(pattern.direction(case), case.bound)
            state.observe(case, probe, answer := (yield probe))
            pattern.hits += case.meets(answer)
            if case.meets(answer) and pattern.wave and pattern.hits.bit_count() == 1:
                self._patterns.append(_Pattern(pattern.wave.varied(self._rng)))

        self._cohort.take_turns(np.array(list(chosen), np.int64), turn, self.name)


class Reuse(Strategy):
    """Tries the changes that lately broke other images, first those with the same goal."""

    name = "reuse"

    def __init__(self, cohort: Cohort) -> None:
        self._cohort = cohort
        self._donors: list[int] = []
        self._tried: set[tuple[int, int]] = set()
        self._has_tried_alike, self._has_tried_all = np.zeros((2, len(cohort.arena.images)), bool)
        self._served: set[int] = set()
        """The images that a donor broke. They have no new change to give."""
        self._hits = 0
        """Of the first tries of a change with the same goal."""

    def quote(self) -> Quote | None:
        cohort = self._cohort
        broken = set(cohort.images[np.isfinite(cohort.arena.best_levels()[cohort.images])].tolist())
        if new := sorted(broken.difference(self._donors, self._served)):
            self._has_tried_all[:] = False
        # A random model's success may have been struck out since.
        self._donors = new + [donor for donor in self._donors if donor in broken]
        if not cohort.arena.threat.eps or not broken:
            return None
        if fresh := len(self._fresh()):
            return Quote(Cost(1), fresh, fresh, hope=(self._hits + 1) / (self._has_tried_alike.sum() + 1))
        return Quote(Cost(1), len(self._with_more_to_try()), _FEWEST_IMAGES)

    def _with_more_to_try(self) -> Ints:
        images = self._cohort.open()
        return images.compress(~self._has_tried_all[images])

    def _fresh(self) -> Ints:
        """The open images that have not tried a change with their own goal, and now can."""
        goals, images = self._cohort.arena.goals, self._cohort.open()
        return images.compress(np.isin(goals[images], goals[self._donors]) & ~self._has_tried_alike[images])

    def run(self, units: int) -> None:
        cohort = self._cohort
        fresh = self._fresh()
        self._has_tried_alike[fresh] = True
        donors = {
            image: self._donor_for(image) for image in (fresh if len(fresh) else self._with_more_to_try()).tolist()
        }
        self._has_tried_all[[image for image, donor in donors.items() if donor < 0]] = True
        chosen = fresh if len(fresh) else cohort.choose(units, self._with_more_to_try())
        donors = {image: donors[image] for image in chosen.tolist() if donors[image] >= 0}
        self._tried.update(donors.items())
        arena, cases = cohort.arena, cohort.cases
        directions = {donor: cases[donor].direction_to(arena.best_example(donor))[0] for donor in set(donors.values())}

        def turn(case: Case, state: SearchState) -> Search:
            direction = directions[donors[case.index]]
            state.learn(case, direction, case.bound, (yield case.along(direction, case.bound)))

        cohort.take_turns(np.array(list(donors), np.int64), turn, self.name)
        served = donors.keys() - set(cohort.open().tolist())
        self._served |= served
        self._hits += len(served) * bool(len(fresh))

    def _donor_for(self, image: int) -> int:
        arena, donors = self._cohort.arena, np.array(self._donors)
        alike = arena.goals[donors] == arena.goals[image]
        ranked = donors[alike][:_DONORS].tolist() + ([] if arena.threat.targeted else donors[:_DONORS].tolist())
        return next((donor for donor in ranked if (image, donor) not in self._tried), -1)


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


def _with_dense_points(cohort: Cohort, *, scored: bool) -> Ints:
    images = np.empty(0, np.int64) if cohort.arena.threat.sparse else cohort.with_points()
    return images.compress([state.scored == scored for state in cohort.of(images)[1]])
