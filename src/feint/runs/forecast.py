"""How many images would still hold after more queries.

An image's clock is its own count of queries. The share of the survivors that breaks while that count doubles changes
slowly, so the latest doublings are carried on. `benchmarks/calibration.py` measures how well the range holds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from feint.runs.summary import Row

_DOUBLINGS_SEEN = 2
_UNSEEN_BREAKS = 0.5
"""Added for the low end, since a few images can all hold by luck."""
_FASTEST, _SLOWEST = 1.75, 0.4
"""How the rate of breaking may change from here on."""


@dataclass(frozen=True)
class Trend:
    """`held` images are unbroken, and `late` ones broke in the latest doublings."""

    held: int
    late: int

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Trend":
        efforts = [attack_queries(row) for row in rows if row["status"] == "held"]
        since = fmean(efforts or [0]) / 2**_DOUBLINGS_SEEN
        return cls(len(efforts), sum(attack_queries(row) > since for row in rows if row["status"] == "broken"))

    def range_after(self, factor: float) -> tuple[int, int]:
        """The fewest and the most images that may hold after `factor` times the queries."""
        fewest = self._survivors(factor, self.late + _UNSEEN_BREAKS, _FASTEST)
        return round(fewest), round(self._survivors(factor, self.late, _SLOWEST))

    def _survivors(self, factor: float, late: float, speed: float) -> float:
        if not self.held:
            return 0
        rate = math.log1p(late / self.held) / _DOUBLINGS_SEEN
        return self.held * math.exp(-speed * rate * math.log2(factor))


def attack_queries(row: Row) -> int:
    """An image's own queries until it first broke, or so far, without its clean one."""
    return max(0, int(row.get("queries_to_break") or row["queries"]) - 1)
