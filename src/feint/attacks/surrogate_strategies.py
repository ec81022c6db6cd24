"""The strategies of `auto` that learn surrogates or follow them. torch is loaded only when the first of them runs."""

import math
from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from feint.arithmetic import Arithmetic
from feint.attacks.cohort import Cohort
from feint.attacks.scheduler import Cost, Quote, Scheduler, Strategy
from feint.rounds import ROUNDS, queries_for
from feint.search import Case, Search
from feint.search.case import standardised
from feint.search.credit import Credit
from feint.search.evolution import WELL_ESTIMATED
from feint.search.guided import guided_turn, scattered, sparse_turn, step_size, stepped
from feint.search.state import SearchState, offer, offer_and_measure
from feint.threat import Floats, Ints

if TYPE_CHECKING:
    from feint.attacks.surrogate_pool import SurrogatePool

_LEGS = (3, 4, 7)
"""The steps of a descent, between the points at which it may be offered."""
_DEAR = 0.2
"""A gradient's price in queries."""
_WORTH_A_ROUND = 0.03
"""The share of the images that a later round must be hoped to break."""
_START_WEIGHT = 3
_PRECISION = 0.08
_WORTH_MEASURING = 40
"""The queries left for each image, below which most images will get no search that a measured boundary could serve."""
_FEWEST_IMAGES = 8
_MOST_STEPS = _MOST_WINDOWS = 3


class Surrogates:
    """What the strategies of every cohort share."""

    def __init__(self, arithmetic: Arithmetic, backbone: str, exclude: str) -> None:
        self.arithmetic, self._settings = arithmetic, (backbone, exclude)
        self.pool: SurrogatePool | None = None

    def load(self, cohort: Cohort) -> SurrogatePool:
        if self.pool is None:
            from feint.attacks.surrogate_pool import SurrogatePool

            self.pool = SurrogatePool(cohort.arena, self.arithmetic, *self._settings)
        cohort.watcher = self.pool.learner.remember
        return self.pool

    def step(self, scheduler: Scheduler) -> bool:
        """Run a slice on a random stream of its own. Only surrogates that are in use train on its answers."""
        if self.pool is None:
            return scheduler.step()
        with self.pool.seeded():
            before, going = self.arithmetic.used, scheduler.step()
            if going and self.arithmetic.used > before:
                self.pool.learner.replay()
            return going

    @property
    def generation(self) -> int:
        """Counts the changes that make new descents worth a try on every image. It is 0 without a surrogate."""
        return self.pool.generation if self.pool else 0


class _WithSurrogates(Strategy):
    def __init__(self, cohort: Cohort, surrogates: Surrogates) -> None:
        self._cohort, self._surrogates = cohort, surrogates

    def _queries_per_gradient(self) -> float:
        """The price of one, by what is left of the queries and of the arithmetic."""
        left = self._cohort.left()
        return self._surrogates.load(self._cohort).prior.cost * left.queries / max(1, left.arithmetic)


class Learn(_WithSurrogates):
    """A round of training pays only through later searches, so it goes by hope while there is room to improve."""

    name = "learn"

    def __init__(self, cohort: Cohort, surrogates: Surrogates, descents_due: Callable[[], bool]) -> None:
        super().__init__(cohort, surrogates)
        self._descents_due = descents_due

    def quote(self) -> Quote | None:
        arena, pool = self._cohort.arena, self._surrogates.pool
        if (number := pool.next_round() if pool else 0) is None or self._descents_due():
            return None
        images = len(self._cohort.open())
        cost = Cost(queries_for(arena, number), ROUNDS[number].arithmetic * self._surrogates.arithmetic.allowance)
        if number and cost.queries + images > arena.remaining / 2:
            return None
        # The cost is shared with the cohorts to come.
        hope = len(arena.unsolved()) * (pool.room_to_improve * arena.remaining / arena.budget if pool and number else 1)
        return Quote(cost, 1, hope=hope) if not number or hope > _WORTH_A_ROUND * arena.attacked.sum() else None

    def run(self, units: int) -> None:
        self._surrogates.load(self._cohort).study(self._cohort)


class Transfer(_WithSurrogates):
    """A whole descent on the surrogates: for each image once they have changed, and later from other starts."""

    name = "transfer"

    def __init__(self, cohort: Cohort, surrogates: Surrogates, generations: dict[str, int]) -> None:
        """`generations` has, for each image, that of the surrogates on which it last had a whole descent."""
        super().__init__(cohort, surrogates)
        self._generations = generations

    def due(self) -> Ints:
        """The images that new surrogates have not been tried on. That comes before any other use of them."""
        images, generation = self._cohort.open(), self._surrogates.generation
        return images.compress([self._generations.get(str(image), 0) < generation for image in images.tolist()])

    def quote(self) -> Quote | None:
        if not (pool := self._surrogates.pool) or not pool.generation:
            return None
        due, each = len(self.due()), Cost(2, sum(_LEGS) * pool.prior.cost)
        return Quote(each, due or len(self._cohort.open()), _FEWEST_IMAGES, hope=min(1, due))

    def run(self, units: int) -> None:
        cohort, prior, due = self._cohort, self._surrogates.load(self._cohort).prior, self.due()
        images = np.array(sorted(due.tolist(), key=cohort.gap)[:units]) if len(due) else cohort.choose(units)
        cases, states = cohort.of(images)
        rivals, starts = [state.rival for state in states], [np.zeros_like(case.origin) for case in cases]
        if cohort.arena.threat.targeted:
            ways = [state.direction for state in states]
            starts = [
                _START_WEIGHT * standardised(way)
                for way in (ways if len(due) else map(scattered, cases, ways, strict=True))
            ]
        elif not len(due):
            rivals = prior.random_rivals(cases)
        aims, sums = dict(zip(images.tolist(), rivals, strict=True)), dict(zip(images.tolist(), starts, strict=True))
        # Where gradients are dear, a query now and then spares the rest of an easy image's descent.
        in_legs = self._queries_per_gradient() > _DEAR and not cohort.arena.threat.sparse
        for steps in _LEGS if in_legs else [sum(_LEGS)]:
            if len(going := np.intersect1d(images, cohort.open())) and cohort.left().queries > 0:
                self._descend(going, steps, aims, sums, blend=bool(len(due)))
        self._generations |= dict.fromkeys(map(str, images.tolist()), self._surrogates.generation)

    def _descend(
        self, images: Ints, steps: int, rivals: dict[int, int], sums: dict[int, Floats], *, blend: bool
    ) -> None:
        """Carry the images' `sums` on by `steps`, and offer them."""
        cohort, listed = self._cohort, images.tolist()
        cases, states = cohort.of(images)
        radii, aims, starts = (
            [state.radius for state in states],
            [rivals[at] for at in listed],
            [sums[at] for at in listed],
        )
        sums.update(
            zip(listed, self._surrogates.load(cohort).prior.descend(cases, radii, aims, steps, starts), strict=True)
        )

        few_queries = cohort.left().queries < _WORTH_MEASURING * len(cohort.open())

        def turn(case: Case, state: SearchState) -> Search:
            cohort.noise.learn(direction := standardised(sums[case.index]))
            if few_queries and case.bound and not state.has_point:
                state.direction, state.radius = direction, case.bound
                yield from offer(case, state, direction)
                return
            # A fresh start must be better outright, since it would replace all that searches have found.
            state.radius = min(state.radius, state.distance)
            kept = yield from offer_and_measure(case, state, direction, _PRECISION)
            if blend and not kept and state.has_point and not case.threat.sparse:
                # Two examples' errors are unlike, so their mean is often better than either.
                yield from offer(case, state, stepped(state.direction, direction, 0.5))

        cohort.take_turns(images, turn, self.name)


class Guide(_WithSurrogates):
    """Steps along the surrogates' gradient, each checked by a query."""

    name = "guided"

    def __init__(self, cohort: Cohort, surrogates: Surrogates, descents_due: Callable[[], bool]) -> None:
        super().__init__(cohort, surrogates)
        self._descents_due, self._credits = descents_due, defaultdict[int, Credit](Credit)

    def _open_to_steps(self) -> Ints:
        """A step that one query happens to favour would only dilute what many have shown."""
        images = self._cohort.open()
        return images.compress([state.evidence < WELL_ESTIMATED for state in self._cohort.of(images)[1]])

    def _turn(self) -> tuple[int, int]:
        """Gradient steps and windows. The dearer a gradient is, the more queries it is used for."""
        price = self._queries_per_gradient()
        steps = 1 if self._cohort.arena.threat.sparse else int(np.clip(_DEAR / price, 1, _MOST_STEPS))
        return steps, min(_MOST_WINDOWS, 1 + math.floor(price))

    def quote(self) -> Quote | None:
        if not (pool := self._surrogates.pool) or not pool.generation or self._descents_due():
            return None
        (steps, windows), images = self._turn(), self._open_to_steps()
        return Quote(Cost(1 + windows, steps * pool.prior.cost), 16 * len(images), 4 * _FEWEST_IMAGES)

    def run(self, units: int) -> None:
        cohort, prior = self._cohort, self._surrogates.load(self._cohort).prior
        steps, windows = self._turn()
        while units > 0 and len(images := cohort.choose(units, self._open_to_steps())):
            cases, states = cohort.of(images)
            ways, sizes = [state.direction for state in states], [step_size(case) for case in cases]
            for _ in range(steps):
                changes = [case.steepest(way, at.radius) for case, way, at in zip(cases, ways, states, strict=True)]
                slopes = prior.slopes(cases, changes, [state.rival for state in states])
                ways = list(map(stepped, ways, slopes, sizes, strict=True))
            offers = dict(zip(images.tolist(), zip(ways, slopes, strict=True), strict=True))

            def turn(case: Case, state: SearchState, offers: dict[int, tuple[Floats, Floats]] = offers) -> Search:
                if case.threat.sparse:
                    return sparse_turn(case, state, *offers[case.index], self._credits[case.index])
                return guided_turn(case, state, *offers[case.index], windows)

            cohort.take_turns(images, turn, self.name)
            units -= len(images)
