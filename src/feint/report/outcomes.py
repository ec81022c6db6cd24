"""What became of each image, once the white-box reference is counted too."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from feint.runs import Result
from feint.runs.summary import Row, is_correct

OUTCOMES = ("broken", "white-box", "misclassified", "held", "untried", "error", "skipped")
"""A row's status, or `white-box` for an image that only the reference broke."""

FOOLED = OUTCOMES[:2]


class Example(NamedTuple):
    file: str
    answer: int | None
    confidence: float | None
    distance: float
    white_box: bool


def reference(result: Result) -> dict[str, Any] | None:
    """The white-box figures, which older runs lack."""
    return result.data.get("white_box")


def has_finished_reference(result: Result) -> bool:
    return bool((found := reference(result)) and found["complete"])


def outcome(row: Row, *, white_box: bool = True) -> str:
    return "white-box" if white_box and row["status"] != "broken" and row.get("white_box_file") else row["status"]


def tally(rows: Iterable[Row]) -> dict[str, int]:
    counts = Counter(map(outcome, rows))
    return {name: counts[name] for name in OUTCOMES if counts[name]}


def examples(row: Row) -> list[Example]:
    """The black-box example comes first."""
    found = []
    if row["status"] == "broken":
        found.append(Example(row["file"], row["answer"], row["confidence"], row["distance"], False))
    if row.get("white_box_file"):
        answer, distance = row.get("white_box_answer"), row["white_box_distance"]
        found.append(Example(row["white_box_file"], answer, None, distance, True))
    return found


def best_example(result: Result, row: Row, *, white_box: bool = True) -> Example | None:
    """Within a bound, an outsider's example says the most. Without one, the closest does."""
    found = [example for example in examples(row) if white_box or not example.white_box]
    bounded = result.data["threat"]["eps"] is not None
    return min(found, key=lambda example: 0 if bounded else example.distance, default=None)


def closest(row: Row, *, white_box: bool = True) -> float:
    """The distance of the nearest example. An image without one is infinitely far from it."""
    return min((one.distance for one in examples(row) if white_box or not one.white_box), default=math.inf)


def attacked(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if is_correct(row) and row["status"] != "skipped"]


def queries_to_break(row: Row) -> float:
    return (row.get("queries_to_break") or row["queries"]) if row["status"] == "broken" else math.inf
