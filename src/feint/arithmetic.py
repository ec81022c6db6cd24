"""The computation that an audit may spend to save queries. It is counted, so that no plan reads the clock."""

import math
from dataclasses import dataclass

PER_ACTIVATION = 1000
"""Moving a value through memory takes about as long as this many multiplications."""


@dataclass
class Arithmetic:
    """Multiplications, with the price of moving activations through memory added."""

    allowance: float
    used: float = 0

    @classmethod
    def allowed(cls, budget: int, shape: tuple[int, ...], effort: float) -> Arithmetic:
        return cls(effort * (5e13 + 2e4 * math.prod(shape) * budget))

    @property
    def left(self) -> float:
        return max(0.0, self.allowance - self.used)
