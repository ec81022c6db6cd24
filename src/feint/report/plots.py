"""The charts of one run, or of several on shared axes."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from feint.report import outcomes, terms
from feint.report.charts import Axis, Chart, Point, Series, line_chart
from feint.report.text import NORMS, clipped
from feint.runs import Result
from feint.runs.schema import is_number
from feint.threat import WHITE

_MOST_CHARTS = _MOST_LINES = 12
_NAMES_A_SHARE = re.compile("accuracy|agreement|success|share")
_QUERIES = Axis("Queries in all")
_WHITE_BOX_SHADE = 4


def outcome_charts(runs: Mapping[str, Result]) -> list[Chart]:
    """Success against queries and, for each norm where distances differ, accuracy against distance.

    A run on its own also gets its white-box reference.
    """
    attacked = [(shade, name, run) for shade, (name, run) in enumerate(runs.items()) if run.summary["attacked"]]
    if not attacked:
        return []
    first = attacked[0][2]
    white_box = len(runs) == 1 and bool(outcomes.reference(first))
    lines = [(shade, name, run, False) for shade, name, run in attacked]
    if white_box:
        lines = [(0, "Black box", first, False), (_WHITE_BOX_SHADE, "White box", first, True)]

    series = [Series(name, success_curve(run, white), s, run.summary["attacked"]) for s, name, run, white in lines]
    title = f"{terms.success_name(first)} against queries"
    note = "Of the attacked images, those broken so far. A curve that still climbs needs a larger budget."
    charts = [line_chart(title, _QUERIES, series, shares=True, steps=True, note=note)]
    for norm in NORMS:
        under_norm = [line for line in lines if line[2].data["threat"]["norm"] == norm]
        if any(_distances_differ(run) for _, _, run, _ in under_norm):
            charts.append(_distance_chart(norm, under_norm))
    # Without a bound nearly everything breaks at once, and distance is the story.
    return charts if terms.is_bounded(first) else charts[::-1]


def success_curve(result: Result, white_box: bool = False) -> list[Point]:
    """The share of the attacked images that had been broken by each count of queries. The reference costs none."""
    attacked, end = result.summary["attacked"], result.queries["total"]
    if white_box:
        share = sum(outcomes.outcome(row) in outcomes.FOOLED for row in result.images) / attacked
        return [(0, share), (end, share)]
    totals = sorted(row["total_at_break"] for row in result.broken)
    reached = {total: count / attacked for count, total in enumerate(totals, 1)}
    return [(0, 0), *reached.items(), (end, len(totals) / attacked)]


def accuracy_curve(result: Result, white_box: bool = False) -> list[Point]:
    """The share of the images that stand at each distance. It ends at the robust accuracy."""
    judged = _judged(result)
    distances = sorted(filter(math.isfinite, (outcomes.closest(row, white_box=white_box) for row in result.images)))
    held = sum(outcomes.outcome(row, white_box=white_box) == "held" for row in result.images)
    standing = held + len(distances)
    left = {distance: (standing - count) / judged for count, distance in enumerate(distances, 1)}
    end = max([result.data["threat"]["eps"] or 0, *(row["distance"] for row in result.broken), *distances])
    return [(0, standing / judged), *left.items(), (end, held / judged)]


def _distance_chart(norm: str, lines: list[tuple[int, str, Result, bool]]) -> Chart:
    title = f"{NORMS[norm]} distance, as --eps takes it"
    axis, unit = (Axis(title, f"/{WHITE}"), WHITE) if norm == "linf" else (Axis(title, whole=norm != "l2"), 1)
    series = [
        Series(name, [(round(x * unit, 4), y) for x, y in accuracy_curve(run, white)], shade, _judged(run))
        for shade, name, run, white in lines
    ]
    note = f"Images with no known example this close. Distance is {terms.DISTANCES[norm]}."
    if any(run.data["threat"]["bound"] != "min" for _, _, run, _ in lines):
        note += " Only --eps min seeks the closest example, so the true curve may lie far lower."
    title = f"{'Accuracy' if terms.is_labelled(lines[0][2]) else 'Stability'} against distance"
    return line_chart(title, axis, series, shares=True, steps=True, note=note)


def _judged(result: Result) -> int:
    return max(sum(row["status"] != "skipped" for row in result.images), 1)


def _distances_differ(result: Result) -> bool:
    """An attack that always goes straight to its bound tells nothing about smaller ones."""
    distances = list(filter(math.isfinite, map(outcomes.closest, result.images)))
    if not terms.is_bounded(result):
        return bool(distances)
    return sum(distance < 0.9 * result.data["threat"]["eps"] for distance in distances) > 0.1 * len(distances)


def training_charts(result: Result) -> list[Chart]:
    """A chart for each metric, with a line for each curve that records it."""
    metrics: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for name, points in result.data["curves"].items():
        for point in sorted(points, key=lambda point: point["step"]):
            for metric, value in point.items():
                if metric not in ("step", "queries") and is_number(value):
                    metrics[metric][name].append(point)
    shades = {name: shade for shade, name in enumerate(result.data["curves"])}
    charts = []
    for metric, curves in list(metrics.items())[:_MOST_CHARTS]:
        paid = all(a["queries"] < b["queries"] for points in curves.values() for a, b in pairwise(points))
        x_key, axis = ("queries", _QUERIES) if paid else ("step", Axis("Step"))
        series = [
            Series(clipped(name), [(point[x_key], point[metric]) for point in points], shades[name])
            for name, points in list(curves.items())[:_MOST_LINES]
        ]
        shares = bool(_NAMES_A_SHARE.search(metric)) and all(0 <= y <= 1 for one in series for _, y in one.points)
        title = clipped(metric).replace("_", " ").capitalize()
        charts.append(line_chart(title, axis, series, shares=shares, note=terms.METRICS.get(metric, "")))
    return charts
