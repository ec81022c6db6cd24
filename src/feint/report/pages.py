"""The three pages: a run's report, the short form of it that a notebook shows, and a comparison."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from feint.report import breakdown, cards, comparison, outcomes, provenance, terms, verdict
from feint.report.changes import Changes
from feint.report.gallery import Gallery
from feint.report.opening import Opening
from feint.report.places import places
from feint.report.plots import outcome_charts, training_charts
from feint.report.rendering import render
from feint.report.text import ABSENT, clipped, joined, percent
from feint.runs import Result
from feint.runs.schema import is_number

_MOST_BYTES = 9_000_000
_LONGEST_COARSE_SIDE = 64
_MOST_NAMES = 5000
_SURROGATE_SHARES = ("accuracy", "agreement", "weight")


def report_page(result: Result, *, pictures: bool) -> str:
    classes = breakdown.by_class(result)
    return _with_gallery(
        "report.html",
        partial(cards.gallery, result, pictures=pictures),
        **_opening(result, pictures),
        bounded=terms.is_bounded(result),
        labelled=terms.is_labelled(result),
        robust_name=terms.robust_name(result),
        classes=classes,
        weakest=breakdown.weakest_class(result, classes),
        confusions=breakdown.confusions(result, classes),
        charts=outcome_charts({"": result}),
        places=places(result) if pictures else None,
        stages=breakdown.stages(result),
        baseline=verdict.ruling(result, "baseline"),
        training=training_charts(result),
        surrogates=[
            (row.get("name"), *(percent(row[key]) if is_number(row.get(key)) else ABSENT for key in _SURROGATE_SHARES))
            for row in result.data["surrogates"]
        ],
        class_names=_class_names(result),
        compare_command=provenance.compare_command(result),
        command=provenance.command(result),
        facts=provenance.facts(result),
    )


def preview_page(result: Result, *, pictures: bool) -> str:
    values = _opening(result, pictures) | {"lead_key": None, "first_cards": cards.first_cards(result, pictures)}
    return render("preview.html", **values)


def comparison_page(results: Sequence[Result], *, pictures: bool) -> str:
    runs = dict(zip(comparison.run_names(results), results, strict=True))
    openings, differing = list(map(Opening.of, results)), comparison.settings_that_differ(results)
    changes = Changes(runs) if comparison.ask_the_same(results) else None
    return _with_gallery(
        "comparison.html",
        lambda room: changes.gallery(room, pictures=pictures) if changes else Gallery(),
        runs=runs,
        obstacles=comparison.obstacles(results),
        contrasts=comparison.contrasts(results),
        difference=f"They differ in the {joined(differing)}." if differing else "Their recorded settings agree.",
        bounded=terms.is_bounded(results[0]),
        changes=changes,
        coarse=_is_coarse(results[0]),
        class_names=_class_names(results[0]),
        openings=openings,
        figures=_aligned([{one.name: one for one in (*run.headline_figures, *run.attack_figures)} for run in openings]),
        charts=outcome_charts(runs),
        commands=list(map(provenance.command, results)),
        facts=_aligned(list(map(provenance.facts, results))),
    )


def _opening(result: Result, pictures: bool) -> dict[str, Any]:
    lead = cards.leading_example(result)
    return {
        "result": result,
        "opening": Opening.of(result),
        "doubt": verdict.doubt(result),
        "coarse": _is_coarse(result),
        "referenced": outcomes.has_finished_reference(result),
        "bound_meaning": terms.bound_meaning(result),
        "tally": outcomes.tally(result.images),
        "lead_key": lead,
        "lead": cards.card(result, result.images[lead], "large") if pictures and lead is not None else None,
    }


def _is_coarse(result: Result) -> bool:
    """Whether even a card enlarges the images, and should keep their pixels square."""
    return bool(max(result.data["data"]["shape"][1:]) <= _LONGEST_COARSE_SIDE)


def _class_names(result: Result) -> dict[int, str]:
    """For the gallery's menus, which show a class's number where they lack its name."""
    keys = ("label", "answer", "white_box_answer")
    used = Counter(row[key] for row in result.images for key in keys if row.get(key) is not None)
    return {label: clipped(result.class_name(label)) for label, _ in used.most_common(_MOST_NAMES)}


def _with_gallery(template: str, gallery: Callable[[int], Gallery], **values: Any) -> str:
    """The gallery gets the room that the rest of the page leaves."""
    rest = len(render(template, gallery=Gallery(), **values).encode(errors="backslashreplace"))
    return render(template, gallery=gallery(_MOST_BYTES - rest), **values)


def _aligned(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Rows of a table with a column for each run, holding None where a run lacks the entry."""
    return {name: [column.get(name) for column in columns] for column in columns for name in column}
