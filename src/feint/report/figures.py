"""A run's figures, each with its interval and its meaning."""

import math
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple

from feint.report import outcomes, terms
from feint.report.inference import median_interval
from feint.report.text import ABSENT, as_sentence, counted, distance, percent
from feint.runs import Result
from feint.runs.summary import is_correct, summarise, wilson_interval


class Figure(NamedTuple):
    """`interval` is the 95% interval or empty, `basis` says what was counted, and `share` fills a bar."""

    name: str
    value: str
    interval: str
    basis: str
    meaning: str = ""
    share: float | None = None


def headline_figures(result: Result) -> list[Figure]:
    """Clean accuracy, if it is known, and then the black-box and the white-box figure."""
    found = [_under_attack(result, white_box=False), _under_attack(result, white_box=True)]
    if terms.is_labelled(result):
        correct, count = sum(map(is_correct, result.images)), len(result.images)
        found.insert(0, _share("Clean accuracy", correct, count, "correct", "Right, with no attack."))
    return found


def attack_figures(result: Result) -> list[Figure]:
    """What the black-box attack achieved, and at what cost."""
    rows = outcomes.attacked(result.images)
    meaning = "Of the images that were attacked, those that queries broke."
    found = [_share(terms.success_name(result), len(result.broken), len(rows), "broken", meaning)]
    if "conditional_success_rate" in (summary := summarise(result.images)):
        fooled, rate = summary["fooled_surrogates"], summary["conditional_success_rate"] or 0
        meaning = "The same, among images whose example fooled the attacker’s copies."
        found.append(_share("Conditional success", round(rate * fooled), fooled, "broken", meaning))
    if result.data["threat"]["bound"] == "min":
        return found  # the first example may be any distance away, so its cost says nothing
    costs, meaning = list(map(outcomes.queries_to_break, rows)), "What it took to break half of the attacked images."
    return [*found, _median("Median queries to break", costs, "{:,.10g}".format, meaning)]


def caveat(result: Result) -> str:
    """Which way the figures can be wrong."""
    counts = outcomes.tally(result.images)
    unknown = counts.get("untried", 0) + counts.get("error", 0)
    if not terms.is_bounded(result):
        sentence = "a stronger attack or more queries may come closer."
        if unknown:
            return f"With no result for {counted(unknown, 'image')}, the median may be far too high: {sentence}"
        return f"A distance found by attack is an upper bound: {sentence}"
    name = terms.robust_name(result)
    if unknown:
        most = (counts.get("held", 0) + unknown) / (len(result.images) - counts.get("skipped", 0))
        return (
            f"The black-box figure counts {counted(unknown, 'image')} with no result as not having held,"
            f" so it may err either way. The true {name.lower()} is at most {percent(most)}."
        )
    return f"{name} found by attack is an upper bound: a stronger attack or more queries may break more."


def _under_attack(result: Result, *, white_box: bool) -> Figure:
    norm, bounded = result.data["threat"]["norm"], terms.is_bounded(result)
    name = terms.robust_name(result) if bounded else "Median distance"
    name += ", white box" if white_box else ", black box"
    meaning = f"{_measured(result)} an attacker who {'has the weights too' if white_box else 'can only query'}."
    reference = outcomes.reference(result) if white_box else None
    if white_box and not reference:
        return Figure(name, ABSENT, "", _why_no_reference(result), meaning)
    if not bounded:
        distances = [outcomes.closest(row, white_box=white_box) for row in outcomes.attacked(result.images)]
        return _median(name, distances, lambda value: distance(value, norm), meaning)
    judged = [outcomes.outcome(row, white_box=white_box) for row in result.images if row["status"] != "skipped"]
    # The reference also vouches for images that the queries never reached.
    held = round((reference["robust_accuracy"] or 0) * len(judged)) if reference else judged.count("held")
    figure = _share(name, held, len(judged), "held", meaning)
    if (unknown := sum(map(judged.count, ("held", "untried", "error"))) - held) > 0:
        # An interval would lend precision to a count that is mostly of what was not done.
        return figure._replace(interval="", basis=f"{figure.basis}, and {unknown:,} had no result")
    return figure


def _measured(result: Result) -> str:
    if not terms.is_bounded(result):
        return "Reached by"
    if result.data["threat"]["target"] is not None:
        return "Kept from the target, against"
    return "Still right, against" if terms.is_labelled(result) else "Unaltered, against"


def _why_no_reference(result: Result) -> str:
    return as_sentence(result.data.get("white_box_absent") or "this run has no white-box reference")


def _share(name: str, hits: int, trials: int, verb: str, meaning: str) -> Figure:
    basis = f"{hits:,} of {counted(trials, 'image')} {verb}"
    if (interval := wilson_interval(min(hits, trials), trials)) is None:
        return Figure(name, ABSENT, "", basis, meaning)
    return Figure(name, percent(hits / trials), " to ".join(map(percent, interval)), basis, meaning, hits / trials)


def _median(name: str, values: Sequence[float], write: Callable[[float], str], meaning: str) -> Figure:
    """Failures stay in, as infinite values."""
    if not values or math.isinf(middle := median(values)):
        return Figure(name, ABSENT, "", "not reached: too few images were broken", meaning)
    interval = ""
    if limits := median_interval(values):
        interval = f"{write(limits[0])} or more" if math.isinf(limits[1]) else " to ".join(map(write, limits))
    return Figure(name, write(middle), interval, f"over {counted(len(values), 'attacked image')}", meaning)
