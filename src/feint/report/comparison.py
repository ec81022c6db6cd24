"""Is the new version better? Whether runs may be set side by side, and what their difference comes to."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from feint.report import outcomes
from feint.report.paired import Difference, Differences, differences
from feint.report.text import clipped, counted, joined, lowered, points
from feint.report.verdict import doubt
from feint.runs import Result
from feint.runs.gate import Decision

_Aspects = dict[str, Callable[[dict[str, Any]], Any]]

# Runs that differ in one of these answer different questions.
_QUESTION: _Aspects = {
    "They audit different images or labels.": lambda data: data["data"]["digest"],
    "Their images take different paths to the model.": lambda data: [
        data["threat"].get(key) for key in ("pipeline", "upload")
    ],
    "They measure distance in different norms.": lambda data: data["threat"]["norm"],
    "They have different bounds.": lambda data: round(data["threat"]["eps"] or 0, 6) or data["threat"]["bound"],
    "They have different targets.": lambda data: _targets(data),
    "They have different masks.": lambda data: (data["threat"]["mask_share"], data["threat"].get("mask_digest")),
}
# Which public weights an attack takes up, and which strategies, depends on the model's answers.
_EFFORT: _Aspects = {
    "attack": lambda data: [data["attack"].get(key) for key in ("name", "settings", "version")],
    "budget": lambda data: data["queries"]["budget"],
    "access": lambda data: data["threat"]["access"],
    "attacker’s means": lambda data: [data["attacker"][key] for key in ("pool", "surrogates")],
}
_MODEL: _Aspects = {"model": lambda data: data["model"]["digest"] or data["model"]["name"]}
_SEED: _Aspects = {"seed": lambda data: data["run"]["seed"]}

_FEWEST_IMAGES = 6  # with fewer, no outcome is significant
_LARGE_DROP = 0.25  # a drop whose interval reaches this far is not put down to chance


class Contrast(NamedTuple):
    """A run against the first. `outcome` is `better`, `worse`, `same`, `inconclusive`, `stronger` or `weaker`."""

    name: str
    outcome: str
    sentence: str
    evidence: str
    differences: Differences


def obstacles(runs: Sequence[Result]) -> list[str]:
    """Why the runs are not comparable. Empty when they are."""
    found = _differing(runs, _QUESTION)
    if _differing(runs, _MODEL) and (efforts := _differing(runs, _EFFORT)):
        found.append(f"They differ in the {joined(['model', *efforts])}, so a gap cannot be put down to one of them.")
    if not all(run.complete and run.data["stopped"] != "time" for run in runs):
        found.append("Not all of them ran to the end.")
    return found


def ask_the_same(runs: Sequence[Result]) -> bool:
    """Whether the runs have the same images, bound and goal, so that each image can be followed across them."""
    return not _differing(runs, _QUESTION)


def settings_that_differ(runs: Sequence[Result]) -> list[str]:
    return _differing(runs, _MODEL | _EFFORT | _SEED)


def contrasts(runs: Sequence[Result]) -> list[Contrast]:
    """Each later run against the first. Empty when they are not comparable."""
    if obstacles(runs):
        return []
    (first_name, *names), (first, *others) = run_names(runs), runs
    return [_contrast(first_name, first, name, run) for name, run in zip(names, others, strict=True)]


def against_baseline(result: Result, baseline: Result) -> Decision:
    """Failed when the model is significantly less robust than the baseline's, and inconclusive when either audit is."""
    for name, run in (("This audit", result), ("The baseline’s audit", baseline)):
        if fault := _weakness(run) or _open_gate(run):
            return Decision("inconclusive", f"{name} {fault}, so the models cannot be compared.")
    if reasons := _differing([baseline, result], _QUESTION):
        return Decision("inconclusive", f"The runs are not comparable: {lowered(reasons[0])}")
    if efforts := _differing([baseline, result], _EFFORT):
        return Decision("inconclusive", f"The runs differ in the {joined(efforts)}; audit both models alike.")
    measure = _deciding(differences(baseline, result))
    if measure.direction < 0:
        return Decision("failed", f"The model is less robust than the baseline: {lowered(measure)}.")
    if bool(outcomes.reference(result)) != bool(outcomes.reference(baseline)):
        which = "this audit" if outcomes.reference(result) else "the baseline"
        return Decision(
            "inconclusive", f"Queries show no loss, but only {which} has a white-box figure; audit both alike."
        )
    if lack := _too_few(measure):
        return Decision("inconclusive", f"{lack}; audit more images.")
    finding = "more robust" if measure.direction else "not significantly less robust"
    return Decision("passed", f"The model is {finding} than the baseline: {lowered(measure)}.")


def _contrast(first_name: str, first: Result, name: str, run: Result) -> Contrast:
    found, runs, old, new = differences(first, run), [first, run], f"“{first_name}”", f"“{name}”"
    measure = _deciding(found)
    direction, evidence = measure.direction, f"{measure}.{_clean_mistakes(found)}"
    # On one model, different efforts compare attacks, and a starved one is a fair entrant.
    of_attacks = not _differing(runs, _MODEL) and _differing(runs, _EFFORT)
    faults = [f"{one} {fault}" for one, audit in ((old, first), (new, run)) if (fault := _weakness(audit))]
    if faults and not of_attacks:
        outcome, sentence = "inconclusive", f"No verdict: {joined(faults)}."
    elif direction and of_attacks:
        outcome = "weaker" if direction > 0 else "stronger"
        sentence = f"The attack in {new} is {outcome} than in {old}."
    elif direction:
        outcome, degree = ("better", "more") if direction > 0 else ("worse", "less")
        sentence = f"{new} is {degree} robust than {old}."
    elif lack := _too_few(measure):
        outcome, sentence, evidence = "inconclusive", f"Too few images to tell {new} from {old}.", f"{lack}."
    else:
        outcome, sentence = "same", f"Under attack, {new} differs from {old} by no more than chance."
    if outcome != "inconclusive" and found.parts and (accuracy := found.parts[0].direction):
        sentence += f" It makes {'fewer' if accuracy > 0 else 'more'} clean mistakes."
    return Contrast(name, outcome, sentence, evidence, found)


def _deciding(found: Differences) -> Difference:
    """The white-box figure is the worst known, so the black-box one decides only where that shows no difference."""
    return next((measure for measure in found.robustness if measure.direction), found.robustness[0])


def _clean_mistakes(found: Differences) -> str:
    """A change in clean accuracy moves robust accuracy too, and is easily taken for robustness."""
    if not found.parts or not found.parts[0].direction:
        return ""
    clean, rest = found.parts
    robustness = {1: "rose", 0: "did not really change", -1: "fell"}[rest.direction]
    return f" Clean accuracy went from {clean.before} to {clean.after}. Where both are right, robustness {robustness}."


def _too_few(measure: Difference) -> str | None:
    if measure.images < _FEWEST_IMAGES:
        return f"With {counted(measure.images, 'image')}, no difference could be significant"
    if measure.lost > measure.gained and measure.limits and measure.limits[0] < -_LARGE_DROP:
        return f"{measure}, which may be chance or a drop of {points(-measure.limits[0]).lstrip('+')} points"
    return None


def _weakness(run: Result) -> str | None:
    if name := doubt(run):
        return f"is {name.split()[0].lower()}"
    if outcomes.reference(run) and not outcomes.has_finished_reference(run):
        return "has an unfinished white-box reference"
    return None if run.summary["attacked"] else "attacked no image"


def _open_gate(run: Result) -> str | None:
    return "was inconclusive at its gate" if (run.data.get("gate") or {}).get("outcome") == "inconclusive" else None


def _targets(data: dict[str, Any]) -> Any:
    """One class may be written as a name or as a number."""
    written = data["threat"]["target"]
    return written if written in (None, "next", "column") else {row["target"] for row in data["images"]}


def _differing(runs: Sequence[Result], aspects: _Aspects) -> list[str]:
    return [name for name, read in aspects.items() if any(read(run.data) != read(runs[0].data) for run in runs)]


def run_names(results: Sequence[Result]) -> list[str]:
    """The shortest way to tell the folders apart."""
    paths = [result.path.resolve() for result in results]
    for depth in (1, 2, 3):
        names = [clipped("/".join(path.parts[-depth:])) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [f"{place}: {clipped(path.name)}" for place, path in enumerate(paths, 1)]
