"""Exact tests, and 95% intervals."""

import math
from collections.abc import Sequence

import numpy as np

from feint.threat import Floats

SIGNIFICANCE = 0.05
_TAIL = SIGNIFICANCE / 2
_MIDPOINTS = (np.arange(4000) + 0.5) / 4000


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


def _fair_coin_cdf(tosses: int) -> Floats:
    heads = np.arange(1, tosses + 1)
    log_ways = np.concatenate([[0], np.cumsum(np.log((tosses + 1 - heads) / heads))])
    return np.cumsum(np.exp(log_ways - tosses * math.log(2)))


def _lower_limit(gained: int, lost: int, pairs: int) -> float:
    """The difference is the share of pairs that changed, times their lean to one side. Each has a beta limit."""
    changed, is_gain = gained + lost, sign_test(gained, lost) <= SIGNIFICANCE and gained > lost
    shares, share_cdf = _beta(changed, pairs - changed + 1) if is_gain else _beta(changed + 1, pairs - changed)
    if not gained:
        return -float(np.interp(1 - _TAIL, share_cdf, shares))
    likely_shares, lean = np.interp(_MIDPOINTS, share_cdf, shares), _beta(gained, lost + 1)
    low, high = (0.0, 1.0) if is_gain else (-1.0, 0.0)
    for _ in range(24):
        middle = (low + high) / 2
        below = np.interp((1 + middle / likely_shares) / 2, *lean).mean()
        low, high = (middle, high) if below < _TAIL else (low, middle)
    return (low + high) / 2


def _beta(a: int, b: int) -> tuple[Floats, Floats]:
    """Points that span a beta distribution, and its CDF at each. With b = 0, all of it lies at 1."""
    if not b:
        return np.ones(2), np.array([0.0, 1.0])
    mean = a / (a + b)
    reach = 12 * math.sqrt(mean * (1 - mean) / (a + b + 1))
    edges = np.linspace(max(0, mean - reach), min(1, mean + reach), len(_MIDPOINTS) + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    log_density = (a - 1) * np.log(middles) + (b - 1) * np.log1p(-middles)
    cumulative = np.cumsum([0, *np.exp(log_density - log_density.max())])
    return edges, cumulative / cumulative[-1]
