"""Numbers and users' names, written for people."""

from collections.abc import Iterable
from typing import Any

from feint.threat import WHITE

NORMS = {"linf": "L∞", "l2": "L2"}
ABSENT = "–"


def percent(share: float | None) -> str:
    """Rounding never turns some into none, or most into all."""
    if share is None:
        return ABSENT
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def distance(value: float | None, norm: str) -> str:
    """Under L∞ in grey levels, as bounds are usually written."""
    if value is None:
        return ABSENT
    if norm == "linf":
        return f"{round(value * WHITE, 1):g}/{WHITE}"
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def joined(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def printable(text: Any) -> str:
    """One line, with control characters spelt out so that they cannot steer a terminal."""
    line = str(text)
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def clipped(text: Any, length: int = 48) -> str:
    """A long name loses its middle: paths differ at the end, and class names at the start."""
    line = printable(text)
    return line if len(line) <= length else f"{line[: length // 2]}…{line[1 - length // 2 :]}"
