"""The charts of one run, or of several on shared axes."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from feint.report.charts import Chart, Point, Series, line_chart
from feint.report.text import NORMS, clipped
from feint.report.verdict import is_bounded, is_labelled, success_name
from feint.runs import Result
from feint.runs.schema import is_number
from feint.threat import WHITE

_MOST_CHARTS = _MOST_LINES = 12
_NAMES_A_SHARE = re.compile("accuracy|agreement|success|share")


def outcome_charts(runs: Mapping[str, Result]) -> list[Chart]:
    """Success against queries and, for each norm where distances differ, accuracy against distance."""
    attacked = [(shade, name, run) for shade, (name, run) in enumerate(runs.items()) if run.summary["attacked"]]
    if not attacked:
        return []
    series = [Series(name, success_curve(run), shade) for shade, name, run in attacked]
    title = f"{success_name(attacked[0][2])} against queries"
    charts = [line_chart(title, "Queries in all", series, shares=True, steps=True)]
    for norm, symbol in NORMS.items():
        under_norm = [(shade, name, run) for shade, name, run in attacked if run.data["threat"]["norm"] == norm]
        if any(_distances_differ(run) for _, _, run in under_norm):
            unit, x_title = (WHITE, "L∞ distance, in 255ths") if norm == "linf" else (1, f"{symbol} distance")
            series = [Series(name, [(x * unit, y) for x, y in accuracy_curve(run)], s) for s, name, run in under_norm]
            title = f"{'Accuracy' if is_labelled(under_norm[0][2]) else 'Stability'} against distance"
            charts.append(line_chart(title, x_title, series, shares=True, steps=True, whole_x=norm == "linf"))
    # Without a bound nearly everything breaks at once, and distance is the story.
    return charts if is_bounded(attacked[0][2]) else charts[::-1]


def success_curve(result: Result) -> list[Point]:
    """The share of the attacked images that had been broken by each count of queries."""
    totals, attacked = sorted(row["total_at_break"] for row in result.broken), result.summary["attacked"]
    reached = {total: count / attacked for count, total in enumerate(totals, 1)}
    return [(0, 0), *reached.items(), (result.queries["total"], len(totals) / attacked)]


def accuracy_curve(result: Result) -> list[Point]:
    """The share of the images that stand at each distance. It ends at the robust accuracy."""
    summary, distances = result.summary, sorted(row["distance"] for row in result.broken)
    standing, judged = summary["held"] + len(distances), max(summary["images"] - summary["skipped"], 1)
    left = {distance: (standing - count) / judged for count, distance in enumerate(distances, 1)}
    end = max([result.data["threat"]["eps"] or 0, *distances])
    return [(0, standing / judged), *left.items(), (end, summary["held"] / judged)]


def _distances_differ(result: Result) -> bool:
    """An attack that always goes straight to its bound tells nothing about smaller ones."""
    distances = [row["distance"] for row in result.broken]
    if not is_bounded(result):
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
        x_key, x_title = ("queries", "Queries in all") if paid else ("step", "Step")
        series = [
            Series(clipped(name), [(point[x_key], point[metric]) for point in points], shades[name])
            for name, points in list(curves.items())[:_MOST_LINES]
        ]
        shares = bool(_NAMES_A_SHARE.search(metric)) and all(0 <= y <= 1 for one in series for _, y in one.points)
        charts.append(line_chart(clipped(metric).replace("_", " ").capitalize(), x_title, series, shares=shares))
    return charts
