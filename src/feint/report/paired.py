"""Two runs on the same images, tested image by image."""

import math
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from feint.report import outcomes, terms
from feint.report.inference import SIGNIFICANCE, median_interval, paired_interval, sign_test
from feint.report.text import ABSENT, NORMS, distance, lowered, percent, points, signed
from feint.runs import Result
from feint.runs.summary import Row, is_correct

_Pairs = list[tuple[Row, Row]]


class Difference(NamedTuple):
    """One measure in both runs. `gained` and `lost` count the images on which the second did better and worse.

    `limits` is the 95% interval of a change in a share, and None for a distance. The figures are written for people.
    """

    name: str
    before: str
    after: str
    change: str
    interval: str
    limits: tuple[float, float] | None
    gained: int
    lost: int
    images: int

    @property
    def p_value(self) -> float:
        return sign_test(self.gained, self.lost)

    @property
    def direction(self) -> int:
        """1 if the second run is significantly better, −1 if it is worse, and 0 if chance could explain the gap."""
        return 0 if self.p_value > SIGNIFICANCE else 1 if self.gained > self.lost else -1

    @property
    def evidence(self) -> str:
        return "p < 0.001" if self.p_value < 0.001 else f"p = {self.p_value:.2g}"

    @property
    def size_and_evidence(self) -> str:
        return ", ".join(filter(None, [self.change, self.interval and f"95% interval {self.interval}", self.evidence]))

    def __str__(self) -> str:
        return f"{self.name} went from {self.before} to {self.after} ({self.size_and_evidence})"


class Differences(NamedTuple):
    """`robustness` has the white-box measure first, if both runs have one. `parts` tell clean mistakes from attacks."""

    robustness: list[Difference]
    parts: list[Difference]


def differences(before: Result, after: Result) -> Differences:
    """The runs must be complete, and have the same images, bound and goal."""
    every = pairs(before, after)
    judged = [pair for pair in every if all(row["status"] != "skipped" for row in pair)]
    white_box, norm = all(map(outcomes.has_finished_reference, (before, after))), before.data["threat"]["norm"]

    def robustness(name: str, chosen: _Pairs, white_box: bool) -> Difference:
        if terms.is_bounded(before):
            return _of_shares(name, chosen, lambda row: outcomes.outcome(row, white_box=white_box) == "held")
        return _of_distances(name, chosen, norm, white_box)

    name = terms.robust_name(before) if terms.is_bounded(before) else f"Median {NORMS[norm]} distance"
    overall = [robustness(f"White-box {lowered(name)}", judged, True)] if white_box else []
    overall.append(robustness(f"Black-box {lowered(name)}", judged, False))
    if not terms.is_labelled(before):
        return Differences(overall, [])
    both_right = [pair for pair in judged if all(map(is_correct, pair))]
    where = f"{'White' if white_box else 'Black'}-box robustness where both are right"
    return Differences(
        overall, [_of_shares("Clean accuracy", every, is_correct), robustness(where, both_right, white_box)]
    )


def pairs(before: Result, after: Result) -> _Pairs:
    later = {row["id"]: row for row in after.images}
    return [(row, later[row["id"]]) for row in before.images if row["id"] in later]


def _of_shares(name: str, chosen: _Pairs, is_good: Callable[[Row], bool]) -> Difference:
    if not chosen:
        return Difference(name, ABSENT, ABSENT, ABSENT, "", None, 0, 0, 0)
    marks, count = [(is_good(first), is_good(second)) for first, second in chosen], len(chosen)
    gained, lost = marks.count((False, True)), marks.count((True, False))
    before, after = (percent(sum(side) / count) for side in zip(*marks, strict=True))
    limits = paired_interval(gained, lost, count)
    change = f"{points((gained - lost) / count)} points"
    return Difference(name, before, after, change, " to ".join(map(points, limits)), limits, gained, lost, count)


def _of_distances(name: str, chosen: _Pairs, norm: str, white_box: bool) -> Difference:
    """A clean mistake needs no change at all, so it counts as a distance of 0. `change` is the median change."""
    if not chosen:
        return Difference(name, ABSENT, ABSENT, ABSENT, "", None, 0, 0, 0)
    found = [[outcomes.closest(row, white_box=white_box) if is_correct(row) else 0 for row in pair] for pair in chosen]
    changes = [0 if math.isclose(first, second) else second - first for first, second in found]

    def written(change: float) -> str:
        return ABSENT if math.isnan(change) else signed(change, distance(abs(change), norm).replace(ABSENT, "∞"))

    before, after = (distance(median(side), norm) for side in zip(*found, strict=True))
    interval = " to ".join(map(written, median_interval(changes) or ()))
    gained, lost = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    return Difference(name, before, after, written(median(changes)), interval, None, gained, lost, len(chosen))
