"""The geometry of a line chart. Places are percentages of the plot, so its text keeps its size at any width."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

Point = tuple[float, float]

_MOST_POINTS = 400
_MOST_INTERVALS = 5


class Series(NamedTuple):
    """`shade` picks the colour, so that a run keeps its own across charts."""

    name: str
    points: Sequence[Point]
    shade: int = 0


class Line(NamedTuple):
    name: str
    shade: int
    path: str
    end: Point


class Tick(NamedTuple):
    place: float
    text: str


class Chart(NamedTuple):
    title: str
    x_title: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    lines: list[Line]


def line_chart(
    title: str, x_title: str, series: Sequence[Series], *, shares: bool, steps: bool = False, whole_x: bool = True
) -> Chart:
    """`shares` fixes the y axis at 0 to 100%. With `steps`, a line keeps its level until the next point."""
    xs, ys = zip(*(point for one in series for point in one.points), strict=True)
    x_ticks = round_ticks(min(0, *xs), max(xs), whole=whole_x)
    y_ticks = [0, 0.25, 0.5, 0.75, 1] if shares else round_ticks(min(ys), max(ys))
    across, down = _scale(x_ticks[0], x_ticks[-1]), _scale(y_ticks[-1], y_ticks[0])
    lines = []
    for one in series:
        first, *rest = placed = [(across(x), down(y)) for x, y in _thinned(one.points)]
        path = f"M{first[0]:g} {first[1]:g}" + "".join(f"H{x:g}V{y:g}" if steps else f"L{x:g} {y:g}" for x, y in rest)
        lines.append(Line(one.name, one.shade, path, placed[-1]))
    return Chart(
        title,
        x_title,
        [Tick(across(x), _short(x, x_ticks)) for x in x_ticks],
        [Tick(down(y), f"{y:.0%}" if shares else _short(y, y_ticks)) for y in y_ticks],
        lines,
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


def _thinned(points: Sequence[Point]) -> Sequence[Point]:
    return [*points[: -1 : math.ceil(len(points) / _MOST_POINTS)], points[-1]]


def _short(value: float, ticks: Sequence[float]) -> str:
    largest = max(map(abs, ticks))
    for least, unit, suffix in ((1e6, 1e6, "M"), (1e4, 1e3, "k")):
        if value and largest >= least:
            return f"{value / unit:g}{suffix}"
    return f"{value:,g}"
