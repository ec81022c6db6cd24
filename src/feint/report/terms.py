"""The words for a run's setting, and what each term and stage means."""

import math

from feint.bounds import COUNTED
from feint.report.text import NORMS, clipped, counted, distance, joined, percent
from feint.runs import Result
from feint.threat import WHITE, Threat

BOXES = "Black box means an attacker who can only send queries, and white box one who has the weights too."
OUTCOME_NAMES = {"white-box": "broken with the weights", "error": "in error"}
OUTCOME_MEANINGS = {
    "broken": "queries alone fooled the model",
    "white-box": "only the white-box attack fooled it",
    "misclassified": "wrong before any attack",
    "held": "right, and no attack fooled it",
    "untried": "the attack never reached it",
    "error": "no valid answer, so no result",
    "skipped": "its target is its own class",
}
STAGES = {
    "clean": "Asks about each image as it is.",
    "preprocessing": "Tries other ways to feed the model, to explain poor clean answers.",
    "check": "Asks about known images again, to see that the model still answers alike.",
    "health": "Asks about known images now and then, to see that the model still works.",
    "confirm": "Repeats examples, to rule out luck.",
    "discarded": "Answers thrown away, since the model was not working when it gave them.",
    "learn": "Has the model label the attacker’s own images, to train copies of it.",
    "fingerprint": "Finds the public network that answers most like the model.",
    "patterns": "Tries stripes and other fixed patterns that fool many models.",
    "reuse": "Tries the changes that broke other images.",
    "transfer": "Tries examples made on the attacker’s copies of the model.",
    "guided": "Searches in the directions that those copies suggest.",
    "gabor": "Adds patches of waves to the best change, of the kinds that helped on other images.",
    "evolution": "Adds noise to the best change, and learns from each answer which way to move it.",
    "frequencies": "Adds one cosine at a time to the best change, and learns from each answer which way to move it.",
    "resolution": "Finds how much of a photograph the model sees, and how sharply.",
    "rays": "Flips blocks of the change, using only the top class.",
    "square": "Changes random squares, and keeps those that move the scores.",
    "cgba": "Walks along the boundary between classes, towards the original.",
    "search": "Searches one image at a time, steered by the model’s answers.",
}
DISTANCES = {
    "linf": "the most that any pixel changes, on a scale of 0 to 1",
    "l2": "the length of the whole change, with pixels on a scale of 0 to 1",
    "l0": "the number of pixels that change, to any colour",
    "patch": "the side of the one square that changes, to any content",
}
METRICS = {
    "agreement": "How often a surrogate gave the model’s answer.",
    "loss": "What training lowers.",
}

# Grey levels in each pixel. These only choose an adjective: the example beside it lets the reader judge.
_UNSEEN, _FAINT = 4, 16


def is_bounded(result: Result) -> bool:
    return result.data["threat"]["eps"] is not None


def is_labelled(result: Result) -> bool:
    return bool(result.data["data"]["labelled"])


def outcome_name(outcome: str) -> str:
    return OUTCOME_NAMES.get(outcome, outcome)


def success_name(result: Result) -> str:
    return "Success rate" if is_labelled(result) else "Flip rate"


def robust_name(result: Result) -> str:
    """Without labels nothing is known of accuracy, only of whether the answer stayed."""
    name = "robust accuracy" if is_labelled(result) else "stability"
    return name.capitalize() if result.data["threat"]["target"] is None else f"Targeted {name}"


def change(result: Result, size: float) -> str:
    """How a change of this size looks. One measured in L2 may gather in places, so its mean counts double."""
    levels, norm = size * WHITE, result.data["threat"]["norm"]
    if norm in COUNTED:
        return f"a {distance(size, norm)} patch" if norm == "patch" else f"a change to {distance(size, norm)}"
    if norm == "l2":
        levels *= 2 / math.sqrt(math.prod(result.data["data"]["shape"]))
    if levels < _UNSEEN + 0.5:
        return "a change too small to see"
    return "a faint change" if levels < _FAINT + 0.5 else "a visible change"


def bound(result: Result) -> str:
    threat = result.data["threat"]
    norm, written = NORMS[threat["norm"]], threat["bound"]
    if not is_bounded(result):
        return f"{norm}, no bound, " + ("smallest distance" if written == "min" else "first success")
    if threat["norm"] in COUNTED:
        size = distance(threat["eps"], threat["norm"])
        return f"a {size} patch" if threat["norm"] == "patch" else size
    if threat["norm"] == "l2":
        return f"{norm} {threat['eps']:g}"
    radius = Threat("linf", threat["eps"]).radius
    levels = distance(radius / WHITE, "linf")
    on_the_grid = math.isclose(threat["eps"] * WHITE, radius, abs_tol=1e-3)
    return f"{norm} {levels}" if on_the_grid else f"{norm} {threat['eps']:g} ({levels})"


def bound_meaning(result: Result) -> str:
    threat = result.data["threat"]
    if not is_bounded(result):
        return f"{NORMS[threat['norm']]} distance is {DISTANCES[threat['norm']]}."
    if threat["norm"] == "linf":
        levels = Threat("linf", threat["eps"]).radius
        return f"The bound lets each pixel move by {levels:g} of its {WHITE} levels."
    return f"The bound limits {DISTANCES[threat['norm']]}."


def goal(result: Result) -> str:
    target = result.data["threat"]["target"]
    general = {None: "any other class", "next": "the next class", "column": "the target class"}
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


def attacker(result: Result) -> str:
    clauses = [f"saw {seen(result)}"]
    if (share := result.data["threat"]["mask_share"]) is not None:
        clauses.append(f"could change {percent(share)} of the pixels")
    return joined([*clauses, f"had {joined(means(result) or ['no other images or models'])}"])
