"""The geometry of a line chart. Places are percentages of the plot, so its text keeps its size at any width."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

from feint.report.text import ABSENT, percent

Point = tuple[float, float]

_MOST_POINTS = 400
_MOST_INTERVALS = 5


class Series(NamedTuple):
    """`shade` picks the colour, so that a run keeps its own across charts. With `of`, y is a share of so many."""

    name: str
    points: Sequence[Point]
    shade: int = 0
    of: int | None = None


class Axis(NamedTuple):
    """`unit` follows each number, and `whole` keeps the ticks on whole numbers."""

    title: str
    unit: str = ""
    whole: bool = True


class Line(NamedTuple):
    name: str
    shade: int
    path: str
    end: Point


class Tick(NamedTuple):
    place: float
    text: str


class Reading(NamedTuple):
    """The exact value of each line at one x."""

    place: float
    x: str
    values: list[str]


class Chart(NamedTuple):
    """`readings` follow the pointer, and the few in `table` are for paper."""

    title: str
    note: str
    x_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[Line]
    readings: list[Reading]
    table: list[Reading]


def line_chart(
    title: str, axis: Axis, series: Sequence[Series], *, shares: bool, steps: bool = False, note: str = ""
) -> Chart:
    """`shares` fixes the y axis at 0 to 100%. With `steps`, a line keeps its level until the next point."""
    xs, ys = zip(*(point for one in series for point in one.points), strict=True)
    x_ticks = round_ticks(min(0, *xs), max(xs), whole=axis.whole)
    y_ticks = [0, 0.25, 0.5, 0.75, 1] if shares else round_ticks(min(ys), max(ys))
    across, down = _scale(x_ticks[0], x_ticks[-1]), _scale(y_ticks[-1], y_ticks[0])
    most = _MOST_POINTS if steps else _MOST_POINTS // 5
    lines = []
    for one in series:
        first, *rest = placed = [(across(x), down(y)) for x, y in _thinned(one.points, most)]
        path = f"M{first[0]:g} {first[1]:g}" + "".join(f"H{x:g}V{y:g}" if steps else f"L{x:g} {y:g}" for x, y in rest)
        lines.append(Line(one.name, one.shade, path, placed[-1]))

    def reading(x: float) -> Reading:
        written = f"{x:,.0f}" if axis.whole else f"{x:,.4g}"
        return Reading(across(x), written + axis.unit, [_value(one, x, shares, steps) for one in series])

    every_x = sorted(set(xs))
    tabled = sorted({*(x for x in x_ticks if x <= max(xs)), *(one.points[-1][0] for one in series)})
    return Chart(
        title,
        note,
        axis.title,
        [Tick(across(x), _short(x, x_ticks) + (axis.unit if x else "")) for x in x_ticks],
        [Tick(down(y), f"{y:.0%}" if shares else _short(y, y_ticks)) for y in y_ticks],
        lines,
        list(map(reading, _thinned(every_x, most))),
        list(map(reading, tabled if steps else _thinned(every_x, _MOST_INTERVALS))),
    )


def round_ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """A few evenly spaced round numbers that cover the range."""
    if high - low <= 1e-6 * max(abs(low), 1):
        high = low + max(abs(low), 1)
    power = 10.0 ** math.floor(math.log10((high - low) / _MOST_INTERVALS))
    for factor in (1, 1.5, 2, 2.5, 4, 5, 10, 20):
        step = factor * power
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        if last - first <= _MOST_INTERVALS and not (whole and step % 1):
            return [index * step for index in range(first, last + 1)]
    return [math.floor(low), math.ceil(high)]


def _scale(start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(100 * (value - start) / (end - start), 2) + 0.0


def _thinned[Item](items: Sequence[Item], most: int) -> list[Item]:
    return [*items[: -1 : math.ceil(len(items) / most)], items[-1]]


def _value(series: Series, x: float, shares: bool, steps: bool) -> str:
    at = bisect_right(series.points, x, key=itemgetter(0)) - 1
    if at < 0 or x > series.points[-1][0] or not (steps or series.points[at][0] == x):
        return ABSENT
    y = series.points[at][1]
    if series.of:
        return f"{percent(y)} ({round(y * series.of):,} of {series.of:,})"
    return percent(y) if shares else f"{y:,.4g}"


def _short(value: float, ticks: Sequence[float]) -> str:
    largest = max(map(abs, ticks))
    for least, unit, suffix in ((1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if value and largest >= least:
            return f"{value / unit:g}{suffix}"
    return f"{value:,g}"
