"""The strategies of `auto` that try one whole change on many images, at a query each."""

from dataclasses import dataclass, field

import numpy as np

from feint.attacks.cohort import Cohort
from feint.attacks.scheduler import Cost, Quote, Strategy
from feint.search import Case, Search
from feint.search.state import SearchState
from feint.threat import Floats, Ints
from feint.waves import REGULAR, Wave

_FEWEST_IMAGES = 4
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
