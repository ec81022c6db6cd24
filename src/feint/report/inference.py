"""Exact tests and 95% intervals. SciPy is imported only for comparisons, since every audit writes a report."""

import math
from collections.abc import Sequence

import numpy as np

SIGNIFICANCE = 0.05
_TAIL = SIGNIFICANCE / 2
_GRID = (np.arange(4000) + 0.5) / 4000


def sign_test(gained: int, lost: int) -> float:
    """The two-sided p-value of the exact sign test, which for paired yes-or-no outcomes is McNemar's."""
    return min(1.0, 2 * float(_fair_coin_cdf(gained + lost)[min(gained, lost)]))


def paired_interval(gained: int, lost: int, pairs: int) -> tuple[float, float]:
    """For (gained − lost) / pairs. It leaves out 0 just when `sign_test` is significant.

    This is the melded interval of Fay and Lumbard (2021), Statistics in Medicine 40(5).
    """
    return _lower_limit(gained, lost, pairs), -_lower_limit(lost, gained, pairs)


def median_interval(values: Sequence[float]) -> tuple[float, float] | None:
    """From order statistics, so that it assumes no distribution. It takes at least six values."""
    rank = int(np.searchsorted(_fair_coin_cdf(len(values)), _TAIL, side="right"))
    ordered = sorted(values)
    return (ordered[rank - 1], ordered[-rank]) if rank else None


def _fair_coin_cdf(tosses: int) -> np.ndarray:
    heads = np.arange(1, tosses + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((tosses + 1 - heads) / heads))])
    return np.cumsum(np.exp(log_ways - tosses * math.log(2)))


def _lower_limit(gained: int, lost: int, pairs: int) -> float:
    """The difference is the share of pairs that changed, times their lean to one side. Each has a beta limit."""
    from scipy.special import betainc, betaincinv

    changed, is_gain = gained + lost, sign_test(gained, lost) <= SIGNIFICANCE and gained > lost
    a, b = (changed, pairs - changed + 1) if is_gain else (changed + 1, pairs - changed)
    if not gained:
        return -float(betaincinv(a, b, 1 - _TAIL)) if b else -1.0
    shares = betaincinv(a, b, _GRID) if b else np.ones(1)
    low, high = -1.0, 1.0
    for _ in range(24):
        middle = (low + high) / 2
        below = betainc(gained, lost + 1, np.clip((1 + middle / shares) / 2, 0, 1)).mean()
        low, high = (middle, high) if below < _TAIL else (low, middle)
    return (low + high) / 2
