"""The images on which runs differ, as cards."""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import chain, zip_longest
from typing import NamedTuple

from feint.report import outcomes, terms
from feint.report.cards import LONGEST_ID, answer_name, example_answer, file_detail
from feint.report.gallery import PAGE, Card, Detail, Gallery, Size, View, fill
from feint.report.pictures import data_uri, is_exact
from feint.report.text import clipped, distance
from feint.runs import Result
from feint.runs.summary import Row

_BEST_FIRST = ("held", "white-box", "broken", "misclassified")


class Kind(NamedTuple):
    """One way to differ from the first run. `direction` is 1 for better, −1 for worse and 0 for neither."""

    key: str
    words: str
    direction: int


class Change(NamedTuple):
    """An image's row in each run, and how each later run differs from the first, if it does."""

    rows: list[Row]
    kinds: list[Kind | None]


class Changes:
    """The runs must have the same images, bound and goal."""

    def __init__(self, runs: Mapping[str, Result]) -> None:
        self._runs = runs
        self._first, *others = runs.values()
        self.white_box = all(map(outcomes.has_finished_reference, runs.values()))
        later = [{row["id"]: row for row in run.images} for run in others]
        rows = ([row, *(by_id.get(row["id"], row) for by_id in later)] for row in self._first.images)
        found = (Change(one, [self._kind(one[0], row) for row in one[1:]]) for one in rows)
        self.images = sorted((one for one in found if any(one.kinds)), key=lambda one: _order(_first_kind(one)))

    def counts(self) -> dict[Kind, list[int]]:
        """How many images of each later run differ in each way. Losses come first."""
        counts = Counter((kind, run) for change in self.images for run, kind in enumerate(change.kinds) if kind)
        kinds = sorted({kind for kind, _ in counts}, key=_order)
        return {kind: [counts[kind, run] for run in range(len(self._runs) - 1)] for kind in kinds}

    def gallery(self, room: int, *, pictures: bool) -> Gallery:
        order, by_kind = range(len(self.images)), dict[Kind, list[int]]()
        for at, change in enumerate(self.images):
            by_kind.setdefault(_first_kind(change), []).append(at)
        in_turn = (at for at in chain(*zip_longest(*by_kind.values())) if at is not None)
        return fill(order, list(dict.fromkeys([*order[:PAGE], *in_turn])), self._card, room, pictures=pictures)

    def _outcome(self, row: Row) -> str:
        return outcomes.outcome(row, white_box=self.white_box)

    def _kind(self, before: Row, after: Row) -> Kind | None:
        was, now = self._outcome(before), self._outcome(after)
        far, near = (outcomes.closest(row, white_box=self.white_box) for row in (before, after))
        if not terms.is_bounded(self._first) and was in outcomes.FOOLED and now in outcomes.FOOLED:
            if not math.isclose(far, near):
                return Kind("closer", "a closer example", -1) if near < far else Kind("further", "a further example", 1)
        elif was != now:
            ranked = was in _BEST_FIRST and now in _BEST_FIRST
            direction = (1 if _BEST_FIRST.index(now) < _BEST_FIRST.index(was) else -1) if ranked else 0
            return Kind(f"{was}-to-{now}", f"{terms.outcome_name(was)} → {terms.outcome_name(now)}", direction)
        if before["clean_answer"] != after["clean_answer"]:
            return Kind("answer", "another clean answer", 0)
        return None

    def _card(self, at: int, size: Size) -> Card:
        change, large = self.images[at], size == "large"
        first, norm = change.rows[0], self._first.data["threat"]["norm"]
        original = data_uri(self._first.picture(first["original"]), large=large) if size else None
        label = answer_name(self._first, first["label"])
        views, details = [], [Detail("Class", label), file_detail("Original", first["original"])]
        for (name, run), row in zip(self._runs.items(), change.rows, strict=True):
            if example := outcomes.best_example(run, row, white_box=self.white_box):
                uri = data_uri(run.picture(example.file), large=large) if size else None
                answer = f"{example_answer(run, example)} at {distance(example.distance, norm)}"
                views.append(View(name, uri, answer, "broken"))
                details.append(file_detail(f"Example in {name}", example.file))
            else:
                answer = f"{answer_name(run, row['clean_answer'])}, {row['status']}"
                views.append(View(name, original, answer, row["status"]))
        # A run without an example shows the original already.
        extra = View("Original", original, label) if size and all(view.tone == "broken" for view in views) else None
        return Card(
            id=clipped(first["id"], LONGEST_ID),
            statuses={kind.key: kind.words for kind in change.kinds if kind},
            tone={1: "better", 0: "same", -1: "worse"}[_first_kind(change).direction],
            numbers={"label": first["label"]},
            views=views,
            extra=extra,
            line=f"class {label}",
            file="",
            details=details,
            exact=bool(size)
            and not self._first.data["data"].get("view")
            and is_exact(self._first.data["data"]["shape"], large=large),
        )


def _first_kind(change: Change) -> Kind:
    return next(filter(None, change.kinds))


def _order(kind: Kind) -> tuple[int, bool, str]:
    """Losses come first, and of those the images that had held."""
    return (-1, 1, 0).index(kind.direction), not kind.key.startswith("held"), kind.key
