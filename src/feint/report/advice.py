"""What the audit found out about the model, each with what to do next. The audit's own faults are in cautions.py."""

from collections.abc import Iterator
from statistics import median_low

from feint.report import outcomes, terms
from feint.report.cautions import Caution
from feint.report.text import clipped, counted
from feint.report.verdict import doubt, rulings
from feint.runs import Result

_WEAK = 0.25  # the share of the attacked images that, once broken, calls for new training
_WIDE_GAP = 0.1  # of the attacked images, broken only with the weights


def next_steps(result: Result) -> list[Caution]:
    """The most useful comes first."""
    if not outcomes.attacked(result.images):
        return []
    return [*_training(result), *_exposure(result)]


def _training(result: Result) -> Iterator[Caution]:
    counts, attacked = outcomes.tally(result.images), len(outcomes.attacked(result.images))
    fooled, wrong = counts.get("broken", 0) + counts.get("white-box", 0), counts.get("misclassified", 0)
    failed = any(ruling.outcome == "failed" for ruling in rulings(result))
    gate = result.data.get("gate")
    good_enough = gate and gate["passed"] and gate["mode"] == "worst" and not failed
    if not terms.is_bounded(result):
        yield Caution(
            "choose-a-bound",
            "Decide how large a change the model must withstand.",
            "If the median is below that, train for it with feint harden. To gate a release, audit with that --eps.",
        )
    elif (fooled >= _WEAK * attacked and not good_enough) or (failed and fooled >= max(wrong, 1)):
        yield Caution(
            "adversarial-training",
            "If attackers can choose its input, retrain the model.",
            "feint harden does adversarial training at a bound in L∞ or L2, and compares the new model with this one.",
        )
    elif doubt(result) or any(ruling.outcome == "inconclusive" for ruling in rulings(result)):
        yield Caution("finish-the-audit", "Do not rely on the model yet.", "This audit does not show that it holds.")
    elif not outcomes.reference(result):
        yield Caution(
            "get-a-reference",
            "Confirm this with the weights.",
            "Audit the model as an ONNX or .pt2 file, or a torch module. Gradients often break what queries do not.",
        )
    elif wrong > fooled:
        yield Caution(
            "clean-mistakes",
            f"Improve accuracy first: the model gets {counted(wrong, 'image')} wrong with no attack.",
            f"The attacks added {fooled:,} to that.",
        )
    else:
        yield Caution(
            "keep-a-baseline",
            "Keep this run, and hold the next release to it with --baseline.",
            "It covers only this bound, so audit any other change that matters to you.",
        )


def _exposure(result: Result) -> Iterator[Caution]:
    """What makes the model easy to attack from outside."""
    attacked, broken = len(outcomes.attacked(result.images)), result.broken
    if parent := result.data["attacker"].get("resembles"):
        yield Caution(
            "public-backbone",
            f"The model behaves like a fine-tuned {clipped(parent, 80)}.",
            "Those weights are public and its answers give that away, so hiding your own protects little.",
        )
    elif (gap := outcomes.tally(result.images).get("white-box", 0)) >= _WIDE_GAP * attacked:
        yield Caution(
            "weights-matter",
            f"Keep the weights private: with them, {counted(gap, 'more image')} broke.",
            "That only buys time, since more queries or a close copy narrow the gap.",
        )
    if terms.is_bounded(result) and len(broken) >= _WEAK * attacked and result.data["threat"]["access"] == "scores":
        cost = counted(int(median_low(map(outcomes.queries_to_break, broken))), "query", "queries")
        yield Caution(
            "hide-scores",
            f"Return only the top class: with scores, half of the breaks took {cost} or fewer.",
            "That slows an attacker and stops none. Measure it with --access label.",
        )
