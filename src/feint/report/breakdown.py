"""A run's outcome by stage and by class."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

from feint.report.text import clipped
from feint.runs import Result
from feint.runs.summary import Row, summarise

_LARGEST_MATRIX = 12
_MOST_TURNS = 12


class Stage(NamedTuple):
    name: str
    queries: int
    broken: int


class ClassOutcome(NamedTuple):
    label: int
    name: str
    summary: dict[str, Any]


class Turns(NamedTuple):
    """Which classes turned into which. `classes` are the sides of a matrix, or empty if it would be too large."""

    counts: Counter[tuple[int, int]]
    classes: list[int]
    commonest: list[tuple[tuple[int, int], int]]


def stages(result: Result) -> list[Stage]:
    spent, broken = result.queries["by_stage"], Counter(row["stage"] for row in result.broken)
    return [Stage(clipped(name), spent.get(name, 0), broken[name]) for name in {**spent, **broken}]


def by_class(result: Result) -> list[ClassOutcome]:
    """The weakest class comes first."""
    groups: dict[int, list[Row]] = defaultdict(list)
    for row in result.images:
        if row["label"] is not None:
            groups[row["label"]].append(row)
    outcomes = [ClassOutcome(key, clipped(result.class_name(key)), summarise(rows)) for key, rows in groups.items()]
    return sorted(outcomes, key=_weakness)


def _weakness(outcome: ClassOutcome) -> tuple[float, ...]:
    robust, median = outcome.summary["robust_accuracy"], outcome.summary["median_distance"]
    return robust is None, robust or 0, median is None, median or 0, -outcome.summary["broken"], outcome.label


def turns(result: Result) -> Turns:
    counts = Counter((row["label"], row["answer"]) for row in result.broken)
    classes = sorted({label for pair in counts for label in pair})
    return Turns(counts, classes if len(classes) <= _LARGEST_MATRIX else [], counts.most_common(_MOST_TURNS))
