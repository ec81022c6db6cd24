"""Sparse-RS (Croce et al., 2022): random search for a few pixels or a patch."""

import itertools
import math
from functools import partial

from feint.search.case import Case, Point, Search
from feint.search.credit import Credit
from feint.search.scores import Climb, follow_scores, shows_goal
from feint.search.sparse import random_change, thin_out, varied
from feint.threat import Floats

_FRESH_STARTS = 4
_FIRST_SHARES = {"l0": 0.3, "patch": 0.5}
_STEPS_TO_HALVE = 20


def sparse_rs(case: Case, warm: Point | None = None) -> Search:
    if case.threat.access == "label":
        return thin_out(case, warm)
    return follow_scores(case, partial(_climb, case), warm)


def _climb(case: Case, radius: float, first: Floats | None) -> Climb:
    """The share that each step draws anew falls as the search goes on."""
    best = random_change(case, radius) if first is None else case.project(case.feasible(first), math.floor(radius))
    lowest, credit = (yield case.apply(best)), Credit()
    for step in itertools.count(0 if first is None else _STEPS_TO_HALVE):
        share, fresh = _FIRST_SHARES[case.threat.norm] / (1 + step / _STEPS_TO_HALVE), step < _FRESH_STARTS
        change = random_change(case, radius) if fresh else varied(case, best, radius, share, credit=credit)
        value = yield case.apply(change)
        if not fresh and shows_goal(max(value, lowest)):
            credit.update(best, change, value - lowest)
        if value <= lowest:
            best, lowest = change, value
