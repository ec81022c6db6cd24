"""Several runs on one page, and whether their figures may be set side by side."""

from collections.abc import Callable, Sequence
from typing import Any

from feint.report import verdict
from feint.report.cautions import cautions
from feint.report.plots import outcome_charts
from feint.report.provenance import facts
from feint.report.rendering import render
from feint.report.text import ABSENT, clipped, joined
from feint.runs import Result

_Aspects = dict[str, Callable[[dict[str, Any]], Any]]

# Runs that differ in one of these answer different questions.
_QUESTION: _Aspects = {
    "They audit different images or labels.": lambda data: data["data"]["digest"],
    "They measure distance in different norms.": lambda data: data["threat"]["norm"],
    "They have different bounds.": lambda data: round(data["threat"]["eps"] or 0, 6) or data["threat"]["bound"],
    "They have different targets.": lambda data: _targets(data),
    "They have different masks.": lambda data: (data["threat"]["mask_share"], data["threat"].get("mask_digest")),
}
_EFFORT: _Aspects = {
    "attack": lambda data: data["attack"],
    "budget": lambda data: data["queries"]["budget"],
    "access": lambda data: data["threat"]["access"],
    "attacker’s means": lambda data: [data["attacker"][key] for key in ("pool", "surrogates", "pretrained")],
}
_MODEL: _Aspects = {"model": lambda data: data["model"]["digest"] or data["model"]["name"]}
_SEED: _Aspects = {"seed": lambda data: data["run"]["seed"]}


def obstacles(runs: Sequence[Result]) -> list[str]:
    """Why the runs are not comparable. Empty when they are."""
    found = _differing(runs, _QUESTION)
    if _differing(runs, _MODEL) and (efforts := _differing(runs, _EFFORT)):
        found.append(f"They differ in the {joined(['model', *efforts])}, so a gap cannot be put down to one of them.")
    if not all(run.complete and run.data["stopped"] != "time" for run in runs):
        found.append("Not all of them ran to the end.")
    return found


def comparison_page(results: Sequence[Result]) -> str:
    runs = dict(zip(_names(results), results, strict=True))
    reasons, differences = obstacles(results), _differing(results, _MODEL | _EFFORT | _SEED)
    figures = _aligned([{figure.name: figure for figure in verdict.figures(run)} for run in results])
    return render(
        "comparison.html",
        runs=runs,
        obstacles=reasons,
        difference=f"They differ in the {joined(differences)}." if differences else "Their recorded settings agree.",
        verdicts=[verdict.verdict(run) for run in results],
        caveats=dict.fromkeys(map(verdict.caveat, results)),
        headline=None if reasons else _headline(list(runs), *next(iter(figures.items()))),
        figures=figures,
        changes=None if _differing(results, _QUESTION) else [_changes(results[0], run) for run in results],
        charts=outcome_charts(runs),
        cautions=[cautions(run) for run in results],
        facts=_aligned([facts(run) for run in results]),
    )


def _headline(names: list[str], figure: str, found: list[verdict.Figure | None]) -> str:
    values = [one.value if one and one.value != ABSENT else "unknown" for one in found]
    return f"{figure} is {joined(map('{} in {}'.format, values, names))}."


def _targets(data: dict[str, Any]) -> Any:
    """One class may be written as a name or as a number."""
    written = data["threat"]["target"]
    return written if written in (None, "next", "column") else {row["target"] for row in data["images"]}


def _differing(runs: Sequence[Result], aspects: _Aspects) -> list[str]:
    return [name for name, read in aspects.items() if any(read(run.data) != read(runs[0].data) for run in runs)]


def _names(results: Sequence[Result]) -> list[str]:
    """The shortest way to tell the folders apart."""
    paths = [result.path.resolve() for result in results]
    for depth in (1, 2, 3):
        names = [clipped("/".join(path.parts[-depth:])) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{place}: {clipped(path.name)}" for place, path in enumerate(paths, 1)]


def _aligned(columns: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Rows of a table with a column for each run, holding None where a run lacks the entry."""
    return {name: [column.get(name) for column in columns] for column in columns for name in column}


def _changes(first: Result, other: Result) -> tuple[int, int]:
    """How many images held in the first run and broke in the other, and the reverse."""
    before = {row["id"]: row["status"] for row in first.images}
    pairs = [(before.get(row["id"]), row["status"]) for row in other.images]
    return pairs.count(("held", "broken")), pairs.count(("broken", "held"))
