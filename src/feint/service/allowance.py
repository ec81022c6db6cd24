"""How much of the budget goes on checking the model, and under which stages of the ledger."""

import math
from dataclasses import dataclass

CHECK = "check"
"""Clean images again, to notice a random model, and known images on each resume."""
CONFIRM = "confirm"
"""Successes again."""
HEALTH = "health"

PROBES = 4
"""The most queries in a health check that finds nothing amiss."""
_OPENING_PROBES = 2
_MOST_FOR_RANDOMNESS = 14
_MOST_HEALTH_CHECKS = 24
_MOST_FOR_RESUMES = 16


@dataclass(frozen=True)
class Allowance:
    """All in queries, apart from `health_checks`."""

    clean: int
    """Repeats of clean images."""
    successes: int
    """Repeats of the first successes."""
    resumes: int
    """Left unspent, so that the same command on a finished run can still notice another model."""
    health_checks: int
    """During the attack."""
    closing: int
    """For the last health check, and for looking into what it finds."""

    @classmethod
    def of(cls, budget: int, images: int) -> Allowance:
        spare = budget - images
        repeats = min(_MOST_FOR_RANDOMNESS, budget * 3 // 100, spare // 6)
        clean = math.ceil(repeats / 4)
        return cls(
            clean=clean,
            successes=repeats - clean,
            resumes=max(min(PROBES, math.ceil(repeats / 2)), min(_MOST_FOR_RESUMES, spare // 1000)),
            health_checks=min(_MOST_HEALTH_CHECKS, math.ceil(math.sqrt(spare) / 8), spare // 200),
            closing=min(2 * PROBES, max(2, budget * 3 // 100), spare // 8),
        )

    @property
    def health(self) -> int:
        return self.closing + (_OPENING_PROBES + PROBES * self.health_checks if self.health_checks else 0)
