"""HopSkipJump (Chen, Jordan and Wainwright, 2020): step along the normal, then return to the boundary."""

import math
from itertools import count

import numpy as np

from feint.search.case import Case, Search
from feint.search.lines import approach
from feint.search.normals import SAMPLES, Normals, probe_spread
from feint.search.starts import find_start
from feint.threat import Floats

_HALVINGS = 8


def hopskipjump(case: Case, *, samples: int = SAMPLES, frequencies: int | None = None) -> Search:
    """Step t estimates the normal from `samples`·√t probes, made of the lowest `frequencies` along each axis."""
    change = yield from find_start(case)
    if change is None:
        return
    change = yield from approach(case, change, _tolerance(case, change))
    normals = Normals(case, samples, frequencies)
    for step in count(1):
        normal = yield from normals.estimate(change)
        heading = np.sign(normal) if case.threat.norm == "linf" else normal
        jump = heading * (case.size(change) / math.sqrt(step) / (case.size(heading) or 1.0))
        for _ in range(_HALVINGS):
            if (yield from case.fools(case.apply(landed := case.feasible(change + jump)))):
                change = yield from approach(case, landed, _tolerance(case, change), 0.2)
                break
            jump /= 2


def _tolerance(case: Case, change: Floats) -> float:
    """Near enough to the boundary that probes fall on both sides of it."""
    spread = probe_spread(case, change)
    return spread if case.threat.norm == "l2" else spread / len(case.free) ** 0.25
