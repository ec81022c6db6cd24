"""What a run found, in words. The page, the Markdown and the terminal all use these."""

import math
from typing import Any, NamedTuple

from feint.report.text import ABSENT, NORMS, clipped, counted, distance, joined, percent
from feint.runs import Result
from feint.runs.summary import is_correct, summarise
from feint.threat import WHITE, Threat


class Verdict(NamedTuple):
    """One sentence in two halves: what happened, and who could do it."""

    outcome: str
    circumstances: str

    def __str__(self) -> str:
        return f"{self.outcome} {self.circumstances}"


class Figure(NamedTuple):
    """`interval` is the 95% interval or empty, and `basis` says what was counted."""

    name: str
    value: str
    interval: str
    basis: str


def verdict(result: Result) -> Verdict:
    summary, threat = result.summary, result.data["threat"]
    opening = "" if result.complete else "Incomplete audit: "
    if not summary["attacked"]:
        return Verdict(f"{opening or 'No result: '}no image was attacked,", f"since {_why_not_attacked(result)}.")
    broken = summary["broken"]
    verb = "broken" if is_labelled(result) else "flipped"
    outcome = f"{broken:,} of {counted(summary['attacked'], 'attacked image')} {'was' if broken == 1 else 'were'} "
    outcome += verb if threat["target"] is None else f"turned into {goal(result)}"
    if is_bounded(result):
        outcome += f" within {bound(result)}"
    elif summary["median_distance"] is None:
        outcome += " at any distance"
    else:
        outcome += f" at a median {NORMS[threat['norm']]} distance of {_median(result)}"
    queries = counted(result.queries["total"], "query", "queries")
    return Verdict(f"{opening}{outcome},", f"for {queries}, by an attacker who {_attacker(result)}.")


def caveat(result: Result) -> str:
    """Why the figures can only flatter the model."""
    if not is_bounded(result):
        return "A distance found by attack is an upper bound: a stronger attack or more queries may come closer."
    sentence = (
        f"{robust_name(result)} found by attack is an upper bound: a stronger attack or more queries may break more."
    )
    return sentence if result.complete else f"{sentence} Untried images and errors count as not having held."


def figures(result: Result) -> list[Figure]:
    """The headline comes first."""
    summary, rows, labelled = result.summary, result.images, is_labelled(result)
    judged = summary["images"] - summary["skipped"]
    if is_bounded(result):
        held = f"{summary['held']:,} of {counted(judged, 'image')} held"
        found = [_share(summary, "robust_accuracy", robust_name(result), held)]
    else:
        reached = summary["median_distance"] is not None
        basis = f"over {counted(summary['attacked'], 'attacked image')}" if reached else "too few images were broken"
        found = [Figure(f"Median {NORMS[result.data['threat']['norm']]} distance", _median(result), "", basis)]
    if labelled:
        correct = f"{sum(map(is_correct, rows)):,} of {counted(len(rows), 'image')} correct"
        found.append(_share(summary, "clean_accuracy", "Clean accuracy", correct))
    attacked = f"{summary['broken']:,} of {counted(summary['attacked'], 'attacked image')}"
    found.append(_share(summary, "success_rate", success_name(result), attacked))
    if "conditional_success_rate" in (recount := summarise(rows)):
        fooled = f"among the {counted(recount['fooled_surrogates'], 'image')} that fooled the surrogates"
        found.append(_share(recount, "conditional_success_rate", "Conditional success", fooled))
    return found


def is_bounded(result: Result) -> bool:
    return result.data["threat"]["eps"] is not None


def is_labelled(result: Result) -> bool:
    return bool(result.data["data"]["labelled"])


def success_name(result: Result) -> str:
    return "Success rate" if is_labelled(result) else "Flip rate"


def robust_name(result: Result) -> str:
    """Without labels nothing is known of accuracy, only of whether the answer stayed."""
    name = "robust accuracy" if is_labelled(result) else "stability"
    return name.capitalize() if result.data["threat"]["target"] is None else f"Targeted {name}"


def bound(result: Result) -> str:
    threat = result.data["threat"]
    norm, written = NORMS[threat["norm"]], threat["bound"]
    if not is_bounded(result):
        return f"{norm}, no bound, " + ("smallest distance" if written == "min" else "first success")
    if threat["norm"] != "linf":
        return f"{norm} {threat['eps']:g}"
    radius = Threat("linf", threat["eps"]).radius
    levels = distance(radius / WHITE, "linf")
    on_the_grid = math.isclose(threat["eps"] * WHITE, radius, abs_tol=1e-3)
    return f"{norm} {levels}" if on_the_grid else f"{norm} {threat['eps']:g} ({levels})"


def goal(result: Result) -> str:
    target = result.data["threat"]["target"]
    general = {None: "any other class", "next": "the next class", "column": "their target class"}
    if target in general:
        return general[target]
    index = next((row["target"] for row in result.images), None)
    return f"class {clipped(result.class_name(index))}"


def means(result: Result) -> list[str]:
    """What the attacker had, beyond the model's answers."""
    attacker, had = result.data["attacker"], []
    if attacker["pool"]:
        kind = "labelled" if attacker.get("pool_labels") else "unlabelled"
        had.append(f"a pool of {counted(attacker['pool'], f'{kind} image')}")
    if attacker["surrogates"]:
        had.append(counted(len(attacker["surrogates"]), "surrogate model"))
    if attacker["pretrained"]:
        had.append(counted(len(attacker["pretrained"]), "pretrained network"))
    return had


def seen(result: Result) -> str:
    return "the model’s scores" if result.data["threat"]["access"] == "scores" else "only the top class"


def _attacker(result: Result) -> str:
    clauses = [f"saw {seen(result)}"]
    if (share := result.data["threat"]["mask_share"]) is not None:
        clauses.append(f"could change {percent(share)} of the pixels")
    return joined([*clauses, f"had {joined(means(result) or ['no other images or models'])}"])


def _why_not_attacked(result: Result) -> str:
    summary = result.summary
    reasons = {
        "misclassified": "the model got {} wrong already",
        "skipped": "the target is the label for {}",
        "error": "the model gave no valid answer for {}",
    }
    found = [reason.format(counted(summary[status], "image")) for status, reason in reasons.items() if summary[status]]
    return joined(found or ["there were none"])


def _median(result: Result) -> str:
    return distance(result.summary["median_distance"], result.data["threat"]["norm"])


def _share(summary: dict[str, Any], key: str, name: str, basis: str) -> Figure:
    interval = summary[f"{key}_interval"]
    if interval is None:
        return Figure(name, ABSENT, "", basis)
    return Figure(name, percent(summary[key]), " to ".join(map(percent, interval)), basis)
