"""How many images would still hold after more queries.

An image's clock is its own count of queries. The rate at which the survivors break, for each doubling of that count, is
measured over the latest doublings and carried on.
`benchmarks/calibration.py` measures how well the range holds.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from feint.runs.summary import Row

_DOUBLINGS_SEEN = 2
_USUAL_EFFORT = 200
_SLOWEST, _FASTEST, _FASTEST_WHEN_LATE = 0.5, 2.7, 2
"""How the rate of breaking may change from here on. It mostly grows, and the more so early in a search."""
_UNSEEN_RATE = 0.008
"""What may yet show in a curve that has been flat."""


@dataclass(frozen=True)
class Trend:
    """`held` images are unbroken after about `effort` queries, and `late` ones broke in the latest doublings."""

    held: int
    late: int
    effort: float

    @classmethod
    def of(cls, rows: Sequence[Row]) -> Trend:
        efforts = [attack_queries(row) for row in rows if row["status"] == "held"]
        # An attack that focuses spends most on the images that would break next, so those weigh most.
        effort = fmean(efforts, efforts) if any(efforts) else 0
        breaks = [attack_queries(row) for row in rows if row["status"] == "broken"]
        return cls(len(efforts), sum(queries > effort / 2**_DOUBLINGS_SEEN for queries in breaks), effort)

    def range_after(self, factor: float) -> tuple[int, int]:
        """The fewest and the most images that may hold after `factor` times the queries."""
        seen = math.log1p(self.late / max(1, self.held)) / _DOUBLINGS_SEEN
        earliness = _USUAL_EFFORT / max(1, self.effort)
        fastest = max(_FASTEST * earliness, _FASTEST_WHEN_LATE) * seen + _UNSEEN_RATE * earliness**2
        fewest, most = (round(self.held * math.exp(-rate * math.log2(factor))) for rate in (fastest, _SLOWEST * seen))
        return fewest, most


def attack_queries(row: Row) -> int:
    """An image's own queries until it first broke, or so far, without its clean one."""
    return max(0, int(row.get("queries_to_break") or row["queries"]) - 1)
