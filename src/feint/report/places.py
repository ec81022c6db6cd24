"""Where patches and single pixels land."""

from typing import NamedTuple

import numpy as np

from feint.bounds import COUNTED, WHITE
from feint.report import outcomes
from feint.report.pictures import data_uri, sampled
from feint.runs import Result

_MOST_EXAMPLES = 500
_RED = np.array([220, 30, 30])[:, None, None]


class Places(NamedTuple):
    """`peak` is the share of the examples that change the likeliest pixel."""

    uri: str
    examples: int
    peak: float


def places(result: Result) -> Places | None:
    """The mean original in grey, and redder where more examples change it."""
    if result.data["threat"]["norm"] not in COUNTED:
        return None
    found = [(row, example) for row in result.images if (example := outcomes.best_example(result, row))]
    if not (found := found[:_MOST_EXAMPLES]):
        return None
    grey = changed = np.zeros(())
    for row, example in found:
        original = sampled(result.picture(row["original"]))
        grey = grey + original.mean(axis=0) / len(found)
        changed = changed + (sampled(result.picture(example.file)) != original).any(axis=0) / len(found)
    faded, heat = (grey + WHITE) / 2, changed / max(changed.max(), 1e-9)
    return Places(
        data_uri((faded + heat * (_RED - faded)).astype(np.uint8), large=True), len(found), float(changed.max())
    )
