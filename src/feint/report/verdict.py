"""Can we ship it? The stored decisions, what the attack found, and how hard it tried, in plain words."""

import math
from statistics import median
from typing import NamedTuple

from feint.report import outcomes, terms
from feint.report.text import NORMS, as_sentence, clipped, counted, distance, images_in, joined, percent
from feint.runs import Result
from feint.runs.gate import thoroughness

_LONGEST_REASON = 600


class Ruling(NamedTuple):
    """A stored decision. `title` names it and its outcome, as in "Gate failed"."""

    outcome: str
    title: str
    reason: str


class Verdict(NamedTuple):
    """What happened, in one sentence; and then the counts, and who the attacker was."""

    sentence: str
    circumstances: str

    def __str__(self) -> str:
        return f"{self.sentence} {self.circumstances}"


def rulings(result: Result) -> list[Ruling]:
    """The gate's and then the baseline's, where the audit had them."""
    return [found for key in ("gate", "baseline") if (found := ruling(result, key))]


def ruling(result: Result, key: str) -> Ruling | None:
    if not (stored := result.data.get(key)):
        return None
    title = f"{'Gate' if key == 'gate' else 'Baseline gate'} {clipped(stored['outcome'])}"
    return Ruling(stored["outcome"], title, as_sentence(clipped(stored["reason"], _LONGEST_REASON)))


def doubt(result: Result) -> str | None:
    """What to call an audit that cannot be taken at its word."""
    effort = thoroughness(result)
    if not result.complete or effort.cut_short:
        return "Incomplete audit"
    return "Starved audit" if effort.starved else None


def verdict(result: Result) -> Verdict:
    opening = doubt(result)
    if not outcomes.attacked(result.images):
        why = as_sentence(_why_not_attacked(result))
        return Verdict(f"{opening or 'No result'}: no image was attacked.", why)
    sentence = _finding(result)
    return Verdict(f"{opening}: {sentence}." if opening else as_sentence(sentence), _circumstances(result))


def effort(result: Result) -> list[str]:
    """How thorough the black-box attack was."""
    found, queries = thoroughness(result), result.queries
    each = round(found.queries_per_image, 1 if found.queries_per_image < 10 else None)
    sentences = [
        f"The attack spent {each:,.10g} {'query' if each == 1 else 'queries'} for each image:"
        f" {queries['total']:,} in all, of a budget of {queries['budget']:,}."
    ]
    if found.forecast and result.summary["held"]:
        low, high = map(percent, found.forecast)
        name, span = terms.robust_name(result).lower(), f"stay near {low}" if low == high else f"be {low} to {high}"
        sentences.append(f"At ten times the budget, black-box {name} would probably {span}.")
    return sentences


def _finding(result: Result) -> str:
    """The worst that is known. Without a finished white-box attack, it is only the least that can be done."""
    rows = outcomes.attacked(result.images)
    fooled = sum(outcomes.outcome(row) in outcomes.FOOLED for row in rows)
    if result.data["threat"]["target"] is not None:
        deed = f"made the model answer {terms.goal(result)}"
    else:
        deed = "fooled the model" if terms.is_labelled(result) else "altered the model’s answer"
    if not fooled:
        if doubt(result):
            return "nothing has fooled the model yet, which shows little"
        return f"no attack {deed} on {'any of ' if len(rows) > 1 else ''}{counted(len(rows), 'image')}"
    share = images_in(fooled, len(rows), at_least=not outcomes.has_finished_reference(result))
    if terms.is_bounded(result):
        return f"{terms.change(result, result.data['threat']['eps'])} {deed} on {share}"
    middle, norm = median(map(outcomes.closest, rows)), result.data["threat"]["norm"]
    if math.isinf(middle):
        return f"changes of any size {deed} on {share}"
    return f"{terms.change(result, middle)} ({NORMS[norm]} {distance(middle, norm)}) {deed} on half of the images"


def _circumstances(result: Result) -> str:
    rows, broken = outcomes.attacked(result.images), len(result.broken)
    all_that_were_right = terms.is_labelled(result) and not result.summary["skipped"]
    right = "that the model got right" if all_that_were_right else "under attack"
    counts = f"Of the {counted(len(rows), 'image')} {right}, queries broke {_some(broken)}"
    if terms.is_bounded(result):
        more = _some(outcomes.tally(rows).get("white-box", 0), "no")
        counts += f" and the white-box attack {more} more" if outcomes.reference(result) else ""
        counts += f", within {terms.bound(result)}"
    elif outcomes.reference(result):
        closer = sum(outcomes.closest(row) < outcomes.closest(row, white_box=False) for row in rows)
        counts += f", and the white-box attack came closer on {_some(closer)}"
    return f"{counts}. The black-box attacker {terms.attacker(result)}."


def _some(count: int, zero: str = "none") -> str:
    return f"{count:,}" if count else zero


def _why_not_attacked(result: Result) -> str:
    summary = result.summary
    reasons = {
        "misclassified": "the model got {} wrong already",
        "skipped": "the target is the label for {}",
        "error": "the model gave no valid answer for {}",
        "untried": "the model was never asked about {}",
    }
    found = [reason.format(counted(summary[status], "image")) for status, reason in reasons.items() if summary[status]]
    return joined(found or ["there were none"])
