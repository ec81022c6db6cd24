"""A run's outcome by stage and by class."""

import math
from collections import Counter, defaultdict
from statistics import median
from typing import NamedTuple

from feint.report import outcomes, terms
from feint.report.text import clipped, counted, distance
from feint.report.verdict import doubt
from feint.runs import Result
from feint.runs.summary import Row

_LARGEST_MATRIX = 12
_MOST_PAIRS = 6

Pair = tuple[int, int]


class Stage(NamedTuple):
    """`meaning` is empty for a stage that feint does not know."""

    name: str
    queries: int
    broken: int
    meaning: str


class ClassRow(NamedTuple):
    """`counts` are by outcome, and add up to `images`. The figures count the white-box reference too.

    `robust_accuracy` is None while any image lacks a result.
    """

    label: int
    name: str
    images: int
    counts: dict[str, int]
    robust_accuracy: float | None
    median_distance: float
    weakness: tuple[float, ...]


class Classes(NamedTuple):
    """`ranked` has the weakest first. A class of one image says too little to be ranked."""

    ranked: list[ClassRow]
    unranked: list[ClassRow]
    furthest: float
    """The largest median distance, which fills a bar."""


class Confusions(NamedTuple):
    """Which classes turned into which. `sides` are those of a matrix, or empty if it would be too large."""

    counts: Counter[Pair]
    sides: list[int]
    of_weakest: list[tuple[Pair, int]]
    commonest: list[tuple[Pair, int]]


def stages(result: Result) -> list[Stage]:
    spent, broken = result.queries["by_stage"], Counter(row["stage"] for row in result.broken)
    return [
        Stage(clipped(name), spent.get(name, 0), broken[name], terms.STAGES.get(name, ""))
        for name in {**spent, **broken}
    ]


def by_class(result: Result) -> Classes:
    groups: dict[int, list[Row]] = defaultdict(list)
    for row in result.images:
        if row["label"] is not None:
            groups[row["label"]].append(row)
    found = [_class_row(result, label, groups[label]) for label in sorted(groups)]
    ranked = sorted((one for one in found if _is_ranked(one)), key=lambda one: one.weakness)
    furthest = max(filter(math.isfinite, (one.median_distance for one in found)), default=0) or 1
    return Classes(ranked, [one for one in found if not _is_ranked(one)], furthest)


def weakest_class(result: Result, classes: Classes) -> str:
    """The answer to "where is it weak?", in a sentence."""
    if len(classes.ranked) < 2:
        return "There are too few images in each class to rank the classes."
    weakest, *_, strongest = classes.ranked
    norm = result.data["threat"]["norm"]
    if not terms.is_bounded(result) and math.isfinite(weakest.median_distance):
        return f"The weakest class is “{weakest.name}”, at a median of {distance(weakest.median_distance, norm)}."
    if not _failures(weakest.counts):
        return "No class is known to be weak."
    if strongest.weakness[0] == -1:
        return f"No class holds. The first to fall is “{weakest.name}”."
    if doubt(result):
        return f"So far the weakest class is “{weakest.name}”: {_failed(weakest)}."
    return f"The weakest class is “{weakest.name}”: {_failed(weakest)}. In “{strongest.name}”, {_failed(strongest)}."


def confusions(result: Result, classes: Classes) -> Confusions:
    counts: Counter[Pair] = Counter()
    for row in result.images:
        example = outcomes.best_example(result, row)
        if example and example.answer is not None and row["label"] is not None:
            counts[row["label"], example.answer] += 1
    sides, turned = sorted({label for pair in counts for label in pair}), {label for label, _ in counts}
    weakest = next((one.label for one in classes.ranked if one.label in turned), None)
    return Confusions(
        counts,
        sides if len(sides) <= _LARGEST_MATRIX else [],
        [entry for entry in counts.most_common() if entry[0][0] == weakest][:_MOST_PAIRS],
        counts.most_common(_MOST_PAIRS),
    )


def _class_row(result: Result, label: int, rows: list[Row]) -> ClassRow:
    counts, attacked = outcomes.tally(rows), outcomes.attacked(rows)
    judged = len(rows) - counts.get("skipped", 0)
    middle = median(map(outcomes.closest, attacked)) if attacked else math.inf
    # An image without a result is no sign of weakness. Ties go to the class that an outsider breaks more, and sooner.
    failed = _failures(counts) / max(judged, 1)
    from_outside = failed - counts.get("white-box", 0) / max(judged, 1)
    cost = median(map(outcomes.queries_to_break, attacked)) if attacked else 0
    weakness = (-failed, -round(from_outside, 9), cost, -judged)
    return ClassRow(
        label,
        clipped(result.class_name(label)),
        len(rows),
        counts,
        counts.get("held", 0) / judged if judged and not counts.keys() & {"untried", "error"} else None,
        middle,
        weakness if terms.is_bounded(result) else (middle, *weakness),
    )


def _is_ranked(row: ClassRow) -> bool:
    return row.images - row.counts.get("skipped", 0) > 1


def _failures(counts: dict[str, int]) -> int:
    return sum(counts.get(outcome, 0) for outcome in (*outcomes.FOOLED, "misclassified"))


def _failed(row: ClassRow) -> str:
    return f"{_failures(row.counts):,} of {counted(row.images, 'image')} failed"
