"""A gallery of cards: as many, and as sharp, as fit in a file that can still be mailed."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from markupsafe import Markup

from feint.report.rendering import macro

Size = Literal["large", "small"] | None
"""Of a card's pictures. With None it has none."""

PAGE = 12
"""The cards that show at first, as in gallery.js and gallery.css."""

_MOST_PICTURED = 1000
# The shares of the room after which pictures are small, and after which cards have none.
_LARGE_UNTIL, _PICTURES_UNTIL = 0.35, 0.7


class View(NamedTuple):
    """One picture of a card. `answer` is the model's, and `tone` the outcome whose colour it takes."""

    name: str
    uri: str | None
    answer: str
    tone: str = ""


class Detail(NamedTuple):
    name: str
    value: str
    is_file: bool = False


class Card(NamedTuple):
    """`statuses` maps each key that filters may ask for to its words, and `numbers` are to filter and sort by.

    `extra` and `details` show only when the card is opened.
    """

    id: str
    statuses: dict[str, str]
    tone: str
    numbers: dict[str, float | None]
    views: list[View]
    extra: View | None
    line: str
    file: str
    details: list[Detail]
    exact: bool


class Gallery(NamedTuple):
    """`total` is how many cards there would be with room for all."""

    cards: Sequence[Markup] = ()
    total: int = 0
    pictured: int = 0
    exact: int = 0


def fill(
    order: Sequence[int], priority: Sequence[int], card_of: Callable[[int, Size], Card], room: int, *, pictures: bool
) -> Gallery:
    """Cards take their bytes from `room` by `priority`, and show in `order`. Both list the same keys."""
    write, written, used, pictured, exact = macro("card.html", "card"), {}, 0, 0, 0
    for key in priority:
        size: Size = None
        if pictures and used < _PICTURES_UNTIL * room and pictured < _MOST_PICTURED:
            size = "large" if used < _LARGE_UNTIL * room else "small"
        markup = write(key, card := card_of(key, size))
        used += len(markup.encode(errors="backslashreplace"))
        if used > room:
            break
        written[key] = markup
        pictured += size is not None
        exact += card.exact
    return Gallery([written[key] for key in order if key in written], len(order), pictured, exact)
