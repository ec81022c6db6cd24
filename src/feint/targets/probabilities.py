"""Telling probabilities from logits, whether they are plain, rounded, percentages or quantised."""

from typing import NamedTuple

import numpy as np

from feint.threat import Bools, Floats

ABOVE_ONE = 1.001
_SUM_SLACK = 0.05
_ROUNDING_STEPS = (0.1, 0.01, 1 / 255, 1 / 256, 0.001)


class Encoding(NamedTuple):
    """A probability p is written as `zero + p * unit`."""

    zero: float
    unit: float

    def decode(self, values: Floats) -> Floats:
        return (values - self.zero) / self.unit


PLAIN, PERCENT = Encoding(0, 1), Encoding(0, 100)
# As LiteRT and onnxruntime quantise a softmax or a sigmoid. Scaling by 255 in place of 256 is within the slack.
UINT8, INT8 = Encoding(0, 2**8), Encoding(-(2**7), 2**8)
_QUANTISED = (UINT8, INT8, Encoding(0, 2**15), Encoding(0, 2**16), Encoding(-(2**15), 2**16))


def are_shares(values: Floats) -> bool:
    return bool(values.min() >= 0 and values.max() <= ABOVE_ONE)


def find_encoding(values: Floats, known: Bools | None = None) -> Encoding | None:
    """How the rows are written if each is a distribution, else None. `known` is false where a reply leaves a gap."""
    known = np.ones(values.shape, bool) if known is None else known
    if not np.isfinite(given := values[known]).all():
        return None
    if are_shares(given):
        shares = np.where(known, values, 0)
        # The same number of classes in every row, and zeros for the others, is a list of the top ones.
        shown = np.count_nonzero(shares, axis=1)
        top_only = len(shares) > 1 and 1 < shown.min() == shown.max() < shares.shape[1]
        return PLAIN if _sum_to_one(shares, partial=~known.all(axis=1) | top_only) else None
    candidates = (PERCENT, *_QUANTISED) if (given == given.round()).all() else (PERCENT,)
    decoded = {encoding: np.where(known, encoding.decode(values), 0) for encoding in candidates}
    fitting = [encoding for encoding, shares in decoded.items() if are_shares(shares) and _sum_to_one(shares)]
    return min(fitting, key=lambda encoding: abs(decoded[encoding].sum(axis=1).max() - 1), default=None)


def _sum_to_one(shares: Floats, partial: Bools | np.bool | bool = False) -> bool:
    """Rounding may take half a step from every class, but adds only to those above zero. A row of zeros abstains."""
    step = next((step for step in _ROUNDING_STEPS if np.abs(shares / step - (shares / step).round()).max() < 1e-3), 0)
    sums = shares.sum(axis=1)
    enough = (sums >= 1 - _SUM_SLACK - step / 2 * shares.shape[1]) | (sums == 0) | partial
    return bool((enough & (sums <= 1 + _SUM_SLACK + step / 2 * (shares > 0).sum(axis=1))).all())
