"""The headline figures, from the rows of a result."""

import math
from collections import Counter
from statistics import NormalDist, median
from typing import Any

STATUSES = ("broken", "held", "misclassified", "skipped", "untried", "error")

Row = dict[str, Any]

_Z = NormalDist().inv_cdf(0.975)


def wilson_interval(hits: int, trials: int) -> tuple[float, float] | None:
    """The 95% Wilson score interval of a share."""
    if not trials:
        return None
    centre = (hits + _Z**2 / 2) / (trials + _Z**2)
    reach = _Z * math.sqrt(hits * (trials - hits) / trials + _Z**2 / 4) / (trials + _Z**2)
    return max(0.0, centre - reach) if hits else 0.0, min(1.0, centre + reach) if hits < trials else 1.0


def is_correct(row: Row) -> bool:
    """Whether the model classified the clean image rightly."""
    return row["label"] is not None and row["clean_answer"] == row["label"]


def summarise(rows: list[Row], *, labelled: bool = True) -> dict[str, Any]:
    """Without true labels, the rows hold the model's own answers, and there is no clean accuracy."""
    statuses = Counter(row["status"] for row in rows)
    correct = [row for row in rows if is_correct(row)]
    attacked = sum(row["status"] != "skipped" for row in correct)
    broken = [row for row in rows if row["status"] == "broken"]
    summary: dict[str, Any] = {"images": len(rows), "attacked": attacked}
    summary |= {status: statuses[status] for status in STATUSES}
    shares = {
        "clean_accuracy": (len(correct), len(rows)) if labelled else (0, 0),
        "success_rate": (len(broken), attacked),
        "robust_accuracy": (statuses["held"], len(rows) - statuses["skipped"]),
    }
    if any("fooled_surrogates" in row for row in rows):
        fooled = [row["status"] for row in correct if row.get("fooled_surrogates")]
        summary["fooled_surrogates"] = len(fooled)
        shares["conditional_success_rate"] = (fooled.count("broken"), len(fooled))
    for name, (hits, trials) in shares.items():
        summary[name] = hits / trials if trials else None
        summary[f"{name}_interval"] = wilson_interval(hits, trials)
    # Failures stay in: an image without an example is infinitely far from one.
    distances = [row["distance"] for row in broken] + [math.inf] * (attacked - len(broken))
    middle = median(distances) if distances else math.inf
    summary["median_distance"] = middle if math.isfinite(middle) else None
    return summary
