"""Whether a run was strong enough to be believed, and whether its model passes. These read the result alone."""

import math
from statistics import fmean, median
from typing import Any, Literal, NamedTuple

from feint.constraints import CONSTRAINTS
from feint.runs.forecast import Trend
from feint.runs.result import Result
from feint.runs.summary import Row

Outcome = Literal["passed", "failed", "inconclusive"]
Mode = Literal["worst", "stated"]

QUERIES_PER_IMAGE = 200
"""The default budget."""
HORIZON = 10
"""A pass must be expected to stand at this many times the budget."""
STARVED_MEAN, STARVED_MEDIAN = 30, 4
"""Queries for each open image. The median may be lower, since an attack favours the images that look close."""
_NO_ATTACK = ("clean", "preprocessing", "resolution", "check", "health", "discarded")
_MOST_LOST = 0.2
_CUT_SHORT = {"time": "ran out of time", "interrupt": "was interrupted", "model": "stopped when the model failed"}


class Decision(NamedTuple):
    """`reason` is one sentence."""

    outcome: Outcome
    reason: str

    def as_json(self) -> dict[str, Any]:
        return {"outcome": self.outcome, "passed": self.outcome == "passed", "reason": self.reason}


class Thoroughness(NamedTuple):
    """How hard the black-box attack tried. An open image has no example or, under `--eps min`, could have a closer."""

    queries_per_image: float
    """The attack's queries, those for training included, for each attacked image."""
    starved: bool
    """The open images were hardly attacked."""
    cut_short: bool
    """The time ran out, the user interrupted, or the model failed."""
    forecast: tuple[float, float] | None
    """Robust accuracy at ten times the budget. None without a bound, or if the run is starved or incomplete."""
    queries_per_open_image: float | None
    """The mean of the open images' own queries, or None if there are none."""
    ample_budget: int | None
    """For a starved run, a budget that would not be. None if the attack, and not the budget, held it back."""


def thoroughness(result: Result) -> Thoroughness:
    summary, queries = result.summary, result.queries
    efforts = [max(0, row["queries"] - 1) for row in _open_rows(result)]
    starved = bool(efforts) and (fmean(efforts) < STARVED_MEAN or median(efforts) < STARVED_MEDIAN)
    ample = QUERIES_PER_IMAGE * summary["images"]
    foreseeable = result.complete and not starved and summary["attacked"] and result.data["threat"]["eps"] is not None
    return Thoroughness(
        queries_per_image=(queries["total"] - sum(queries["by_stage"].get(stage, 0) for stage in _NO_ATTACK))
        / max(1, summary["attacked"]),
        starved=starved,
        cut_short=result.data["stopped"] in _CUT_SHORT,
        forecast=_forecast(result, Trend.of(result.images)) if foreseeable else None,
        queries_per_open_image=fmean(efforts) if efforts else None,
        ample_budget=ample if starved and queries["budget"] < ample else None,
    )


def decide(result: Result, fail_under: float, mode: Mode = "worst") -> Decision:
    """`worst` holds the model to all that is known or foreseen, and `stated` only to this run's attacker and budget."""
    return _weigh(result, fail_under, mode)[0]


def gate_record(result: Result, fail_under: float, mode: Mode = "worst") -> dict[str, Any]:
    """`result.json`'s `gate`."""
    decision, budget = _weigh(result, fail_under, mode)
    return {"fail_under": fail_under, "mode": mode, **decision.as_json(), "settling_budget": budget}


def _weigh(result: Result, least: float, mode: Mode) -> tuple[Decision, int | None]:
    """The decision and, where more queries would settle an inconclusive one, their budget."""
    if not _judged(result):
        return Decision("inconclusive", "No image was attacked, so there is nothing to judge."), None
    reference = result.data.get("white_box") if mode == "worst" else None
    rows = [row for row in result.images if not (reference and row.get("white_box_file"))]
    figure = sum(row["status"] == "held" for row in rows) / _judged(result)
    gradients_matter = any(row.get("white_box_file") and row["status"] != "broken" for row in result.images)
    name = _name(result) + (" under the white-box reference" if reference and gradients_matter else "")

    # What is broken stays broken, so a failure needs no complete audit.
    most = sum(row["status"] in ("held", "untried", "error") for row in rows) / _judged(result)
    if not most >= least:  # and not `<`, which a threshold of NaN would pass
        found = f"at most {_percent(most)}" if most > figure else _percent(figure)
        return Decision("failed", f"{name} is {found}, below {_percent(least)}."), None

    doubt = _unfinished(result, reference)
    doubt = doubt or (_shortchanged(result) if mode == "stated" else _too_weak(result, Trend.of(rows), least))
    if doubt:
        cause, budget = doubt
        return Decision(
            "inconclusive", f"{cause}; --budget {budget} should settle it." if budget else f"{cause}."
        ), budget
    if mode == "stated":
        grounds = "against the stated attacker and budget"
    else:
        grounds = (
            f"and should stay at {_percent(_forecast(result, Trend.of(rows))[0])} or more with ten times the budget"
        )
    return Decision("passed", f"{name} is {_percent(figure)}, at least {_percent(least)}, {grounds}."), None


def _unfinished(result: Result, reference: dict[str, Any] | None) -> tuple[str, int | None] | None:
    summary, budget = result.summary, result.queries["budget"]
    if how := _CUT_SHORT.get(result.data["stopped"]):
        return f"The audit {how}; run the same command to carry on", None
    if summary["untried"]:
        cause = f"The attack never reached {summary['untried']:,} of the {summary['images']:,} images"
        return cause, thoroughness(result).ample_budget
    if not result.complete:
        cause = f"The audit is incomplete, with an error for {summary['error']:,} of the {summary['images']:,} images"
        return cause, 2 * budget if result.data["model"].get("random") else None
    if not summary["attacked"]:
        return "No image was attacked, so there is nothing to judge", None
    if result.data["model"].get("recognised") is False:
        return "No query was left to check that this is still the run's model", _rounded_up(1.1 * budget + 40)
    if reference and not reference.get("complete", True):
        return "The white-box reference was cut short; run the same command to carry on", None
    return None


def _shortchanged(result: Result) -> tuple[str, int | None] | None:
    """Queries that a failing model wasted are no part of the stated attacker's budget."""
    queries = result.queries
    lost = queries["uncertain"] + queries["by_stage"].get("discarded", 0)
    if result.summary["held"] and lost > _MOST_LOST * queries["budget"]:
        return f"Failures of the model wasted {lost:,} of the queries", _rounded_up(lost / _MOST_LOST)
    return None


def _too_weak(result: Result, trend: Trend, least: float) -> tuple[str, int | None] | None:
    """With a reference, `trend` is of the images that gradients left, so it falls only where they were masked."""
    effort, budget = thoroughness(result), result.queries["budget"]
    if effort.starved and trend.held and least > 0:
        cause = f"The images that held were hardly attacked, with a mean of {effort.queries_per_open_image:.3g} queries"
        return (cause, effort.ample_budget) if effort.ample_budget else (f"{cause}; try another --attack", None)
    low, high = _forecast(result, trend)
    if low >= least:
        return None
    cause = (
        f"{_name(result)} is {_percent(trend.held / _judged(result))}, but ten times the budget could take it below"
        f" {_percent(least)}, to between {_percent(low)} and {_percent(high)}"
    )
    # Far enough for the curve to be well under the threshold or, failing that, to see the horizon.
    enough = (factor for factor in (2, 3, 5) if trend.range_after(factor)[1] < least * _judged(result))
    return cause, _rounded_up(next(enough, HORIZON) * budget)


def _open_rows(result: Result) -> list[Row]:
    rows = [row for row in result.images if row["status"] in ("held", "untried")]
    if result.data["threat"]["bound"] == "min":
        unit = CONSTRAINTS[result.data["threat"]["norm"]].unit
        rows += [row for row in result.broken if row["distance"] * unit > 1.5]
    return rows


def _forecast(result: Result, trend: Trend) -> tuple[float, float]:
    fewest, most = trend.range_after(HORIZON)
    return fewest / _judged(result), most / _judged(result)


def _judged(result: Result) -> int:
    return int(result.summary["images"] - result.summary["skipped"])


def _name(result: Result) -> str:
    name = "robust accuracy" if result.data["data"]["labelled"] else "stability"
    return name.capitalize() if result.data["threat"]["target"] is None else f"Targeted {name}"


def _percent(share: float) -> str:
    return f"{100 * share:.4g}%"


def _rounded_up(budget: float) -> int:
    """To two significant figures."""
    step = int(10 ** max(0, int(math.log10(budget)) - 1))
    return math.ceil(budget / step) * step
