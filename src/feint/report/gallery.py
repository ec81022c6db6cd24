"""The gallery's cards: as many as fit in a file that can still be mailed."""

from collections import Counter
from typing import NamedTuple

from markupsafe import Markup

from feint.report.pictures import is_exact, strip
from feint.report.rendering import macro
from feint.report.text import clipped
from feint.runs import Result
from feint.runs.summary import STATUSES, Row

# Cards have pictures until the first allowance is used, and end at the second. The rest of a page is under 2 MB.
_BYTES_WITH_PICTURES = 5_000_000
_BYTES_IN_ALL = 8_000_000
_MOST_PICTURES = 1000
_EXAMPLES_PER_OTHER = 10


class Gallery(NamedTuple):
    cards: list[Markup]
    pictured: int
    exact: bool
    classes: dict[int, str]
    statuses: list[str]


def gallery(result: Result, *, pictures: bool) -> Gallery:
    card, norm = macro("card.html", "card"), result.data["threat"]["norm"]
    rows, cards, pictured, used = _in_showing_order(result.images), [], 0, 0
    for row in rows:
        if used > _BYTES_IN_ALL:
            break
        room = pictures and used < _BYTES_WITH_PICTURES and pictured < _MOST_PICTURES
        cards.append(card(row, strip(result, row) if room else None, norm, result.class_name))
        pictured += room
        used += len(cards[-1].encode())
    listed = rows[: len(cards)]
    labels = sorted({row["label"] for row in listed} - {None})
    statuses = sorted({row["status"] for row in listed}, key=STATUSES.index)
    return Gallery(
        cards, pictured, is_exact(result), {key: clipped(result.class_name(key)) for key in labels}, statuses
    )


def _in_showing_order(rows: list[Row]) -> list[Row]:
    """Any first part of this order spans the classes and statuses, and is mostly examples."""
    in_class: Counter[tuple[str, int | None]] = Counter()
    in_status: Counter[str] = Counter()

    def turn_of_class(row: Row) -> int:
        in_class[row["status"], row["label"]] += 1
        return in_class[row["status"], row["label"]]

    def turn_of_status(row: Row) -> int:
        in_status[row["status"]] += 1 if row["status"] == "broken" else _EXAMPLES_PER_OTHER
        return in_status[row["status"]]

    return sorted(sorted(rows, key=turn_of_class), key=turn_of_status)
