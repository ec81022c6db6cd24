"""Signs that an audit may be too weak, each with what to do next."""

from collections.abc import Iterator
from typing import NamedTuple

from feint.report import outcomes
from feint.report.terms import is_bounded
from feint.report.text import as_sentence, clipped, counted, percent
from feint.runs import Result
from feint.runs.gate import thoroughness
from feint.runs.schema import is_number

_ENOUGH_IMAGES = 100
_LATE = 0.25  # the last share of the attack's queries
_RISE = 0.02  # the share of the attacked images that must break in it
_FLAT_SHARE = 0.25
_CERTAIN = 1 - 1e-6


class Caution(NamedTuple):
    """A finding and what to do about it. `code` is stable, for scripts."""

    code: str
    finding: str
    advice: str


def cautions(result: Result) -> list[Caution]:
    """The gravest come first."""
    return [caution for check in (_unfinished, _attack, _white_box, _model, _sample) for caution in check(result)]


def _unfinished(result: Result) -> Iterator[Caution]:
    summary, stopped = result.summary, result.data["stopped"]
    failure = as_sentence(
        f"The audit stopped: {clipped(result.data.get('failure') or 'the model gave no answer', 400)}"
    )
    early = {
        "model": (failure, "Once the model works again, run the same command to resume."),
        "interrupt": ("The audit was interrupted.", "Run the same command to resume."),
        "time": ("The audit ran out of time.", "Run the same command to resume, or raise --max-time."),
    }
    if stopped in early:
        yield Caution("stopped", *early[stopped])
    elif (effort := thoroughness(result)).starved:
        each = f"{effort.queries_per_open_image:.3g}"
        yield Caution(
            "starved",
            f"The queries were too few to show much: a mean of {each} for each image that was left to attack.",
            f"Extend the run with --budget {effort.ample_budget}." if effort.ample_budget else "Try another --attack.",
        )
    if summary["untried"]:
        advice = "Resume the audit to reach them." if stopped in early else "Run again with a higher --budget."
        yield Caution("untried", f"The attack never reached {counted(summary['untried'], 'image')}.", advice)
    if summary["error"] and stopped != "model":
        cause, advice = "an invalid answer, such as NaN", "Find the cause in the model, then audit it again."
        if result.data["model"].get("random"):
            cause, advice = f"{cause}, or an example left unconfirmed", "Raise --budget, and check the model for NaN."
        finding = f"{counted(summary['error'], 'image')} ended in an error: {cause}."
        yield Caution("errors", finding, f"An error never counts as robust. {advice}")


def _attack(result: Result) -> Iterator[Caution]:
    summary, queries = result.summary, result.queries
    if not summary["held"] and result.data["threat"]["bound"] != "min":
        return
    if unavailable := result.data["attacker"].get("unavailable"):
        named = ", ".join(map(str, unavailable)) if isinstance(unavailable, list) else unavailable
        yield Caution(
            "unavailable",
            f"The attack went without something that a real attacker would have: {clipped(named, 160)}.",
            "Make it available, and audit again in a new folder.",
        )
    effort = thoroughness(result)
    if not summary["held"] or effort.cut_short or effort.ample_budget:
        return  # the advice to resume or to extend has been given
    if not summary["broken"] and not outcomes.reference(result):
        check = (
            "Check that a larger --eps breaks some images, then" if is_bounded(result) else "Try another --attack, or"
        )
        yield Caution(
            "nothing-broken",
            "Nothing was broken, which may say more about the attack than about the model.",
            f"{check} raise --budget or give the attacker a --pool.",
        )
    if result.data["stopped"] == "done" and queries["total"] < queries["budget"] * (1 - _LATE):
        yield Caution(
            "unspent",
            f"The attack ended with {percent(1 - queries['total'] / queries['budget'])} of the budget unspent.",
            "Try an --attack that goes on searching the images that held.",
        )
    elif result.complete or result.data["stopped"] == "budget":
        spent = queries["total"] - queries["by_stage"].get("clean", 0)
        late = sum(row["total_at_break"] > queries["total"] - _LATE * spent for row in result.broken)
        if late and late >= _RISE * summary["attacked"]:
            yield Caution(
                "still-rising",
                f"Success was still rising: {counted(late, 'image')} broke in the last quarter of the queries.",
                f"Extend the run with --budget {2 * queries['budget']}.",
            )


def _white_box(result: Result) -> Iterator[Caution]:
    if not (reference := outcomes.reference(result)):
        return
    if not outcomes.has_finished_reference(result):
        yield Caution(
            "white-box-cut-short",
            "The white-box attack did not finish, so its figure flatters the model.",
            "Run the same command to resume.",
        )
    elif missed := reference["only_by_queries"]:
        yield Caution(
            "masked-gradients",
            f"Queries broke {counted(missed, 'image')} that gradients did not, a sign of masked gradients.",
            "The white-box figure may be too high. Raise --budget, and look for rounding or saturation in the model.",
        )


def _model(result: Result) -> Iterator[Caution]:
    if result.data["model"].get("recognised") is False:
        yield Caution(
            "unrecognised",
            "No query was left to check that the resumed run still had the same model.",
            "Raise --budget to check it.",
        )
    if declined := result.queries.get("declined"):
        yield Caution(
            "declined",
            f"The model declined to answer {declined:,} of {counted(result.queries['total'], 'query', 'queries')}.",
            "A declined answer never counts as a break. If that is no defence of yours, find the cause.",
        )
    if result.data["model"].get("random"):
        yield Caution(
            "random-model",
            "The model answers the same image differently at times. That misleads a search without making it safe.",
            "Audit it with its randomness turned off as well, and trust the worse figure.",
        )
    if result.data["threat"]["access"] == "scores" and result.summary["held"] and _flat_share(result) >= _FLAT_SHARE:
        yield Caution(
            "flat-scores",
            f"Scores are flat: {percent(_flat_share(result))} of the answers examined give a search no slope.",
            "Audit the logits if you can, or compare a run with --access label.",
        )


def _flat_share(result: Result) -> float:
    """The audit's own figure or, without one, the examples that jumped straight to full confidence."""
    if is_number(share := result.data["model"].get("flat_share")):
        return float(share)
    confidences = [row["confidence"] for row in result.broken if row["confidence"] is not None]
    return sum(confidence >= _CERTAIN for confidence in confidences) / max(len(confidences), 1)


def _sample(result: Result) -> Iterator[Caution]:
    summary = result.summary
    judged = summary["images"] - summary["skipped"]
    if not summary["attacked"]:
        yield Caution(
            "nothing-attacked",
            "No image was attacked, so this run says nothing about robustness.",
            "Check the labels, the order of the classes, --target, and what the model expects as input.",
        )
    elif judged < _ENOUGH_IMAGES:
        yield Caution(
            "few-images",
            f"With {counted(judged, 'image')}, the figures are rough.",
            "Audit 100 images for intervals within about 10 points either way, or 400 for 5.",
        )
