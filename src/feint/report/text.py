"""Numbers and users' names, written for people."""

import math
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

from feint.bounds import COUNTED, WHITE

NORMS = {"linf": "L∞", "l2": "L2", "l0": "L0", "patch": "Patch"}
ABSENT = "–"


def percent(share: float | None) -> str:
    """Rounding never turns some into none, or most into all."""
    if share is None:
        return ABSENT
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def points(difference: float) -> str:
    """A difference between two shares, in percentage points and with its sign."""
    return signed(difference, f"{abs(100 * difference):.1f}")


def signed(value: float, size: str) -> str:
    return "0" if value == 0 else f"{'+' if value > 0 else '−'}{size}"


def images_in(some: int, total: int, *, at_least: bool = False) -> str:
    """A share above 0 as people say it, such as "4 images in 5". With `at_least` it is rounded down."""
    share = Fraction(some, total)
    if share > 0.96 and total > 1:
        return "every image" if share == 1 else "nearly every image"
    if total <= 10:
        return f"{'at least ' if at_least and share < 1 else ''}{some} of {counted(total, 'image')}"
    simple = {Fraction(part, whole) for whole in (2, 3, 4, 5, 10) for part in range(1, whole)}
    simple |= {Fraction(whole - 1, whole) for whole in range(6, 21)}
    simple |= {Fraction(1, whole) for whole in (math.floor(1 / share), math.ceil(1 / share)) if whole > 1}
    allowed = [one for one in simple if one <= share or not at_least]
    # A smaller denominator is easier to picture, and worth a little error.
    said = min(
        allowed, key=lambda one: (abs(one - share) / min(share, 1 - share) + min(one.denominator, 20) / 200, one)
    )
    hedge = "at least " if at_least else "" if said == share else "about "
    return f"{hedge}{counted(said.numerator, 'image')} in {said.denominator:,}"


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def distance(value: float | None, norm: str) -> str:
    """As `--eps` takes it: under L∞ in grey levels, as bounds are usually written."""
    if value is None or math.isinf(value):
        return ABSENT
    if norm == "linf":
        return f"{round(value * WHITE, 1):g}/{WHITE}"
    if norm in COUNTED:
        return f"{value:g}×{value:g}" if norm == "patch" else f"{value:g} {'pixel' if value == 1 else 'pixels'}"
    return f"{value:.3g}" if value < 100 else f"{value:,.0f}"


def joined(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def capitalised(sentence: str) -> str:
    return sentence if sentence.startswith("feint") else sentence[:1].upper() + sentence[1:]


def lowered(words: object) -> str:
    return str(words)[:1].lower() + str(words)[1:]


def as_sentence(words: str) -> str:
    return f"{capitalised(words).removesuffix('.')}."


def printable(text: Any) -> str:
    """One line, with control characters spelt out so that they cannot steer a terminal."""
    line = str(text)
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


def clipped(text: Any, length: int = 48) -> str:
    """A long name loses its middle: paths differ at the end, and class names at the start."""
    line = printable(text)
    return line if len(line) <= length else f"{line[: length // 2]}…{line[1 - length // 2 :]}"
