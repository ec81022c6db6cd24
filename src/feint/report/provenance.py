"""What was audited and how: all that is needed to repeat a run."""

import shlex
from typing import Any, NamedTuple

from feint.report import outcomes, terms
from feint.report.text import clipped, counted, joined, percent
from feint.runs import Result

_LONGEST = 2000
_LONGEST_COMMAND = 20_000


class Command(NamedTuple):
    """`kind` says what `text` is, and `note` what the reader must supply."""

    kind: str
    text: str
    note: str = ""


def command(result: Result) -> Command:
    run = result.data["run"]
    if run["command"]:
        return Command("Command", clipped(run["command"], _LONGEST_COMMAND))
    note = "Names without quotes stand for your own objects."
    if not run.get("call"):
        note += " This call is rebuilt from the settings below, so add any preprocessing, classes and limit."
    return Command("Python", clipped(run.get("call") or _rebuilt_call(result), _LONGEST_COMMAND), note)


def compare_command(result: Result) -> str:
    here, baseline = str(result.path), result.data.get("baseline")
    runs = [baseline["path"], here] if baseline else [here, "NEW-RUN"]
    return clipped(shlex.join(["feint", "report", *runs]), _LONGEST)


def facts(result: Result) -> dict[str, str]:
    data = result.data
    model, images, attacker, run = data["model"], data["data"], data["attacker"], data["run"]
    channels, height, width = images["shape"]
    kinds = ["at their own sizes" if images.get("view") else f"{height}×{width}", "grey" if channels == 1 else "colour"]
    kinds.append("labelled" if images["labelled"] else "unlabelled, so the model’s clean answers stand in")
    mask_share, confirm = data["threat"]["mask_share"], model.get("confirm")
    attack, reference, gate = data["attack"], outcomes.reference(result), data.get("gate")
    found = {
        "Model": f"{model['name']} ({counted(model['classes'], 'class', 'classes')})",
        "Model digest": model["digest"] or "none: feint could not see its weights",
        "Confirmation": isinstance(confirm, dict)
        and f"{confirm.get('k')} of {confirm.get('n')} repeats had to fool it",
        "Images": f"{images['name']} ({counted(result.summary['images'], 'image')}, {', '.join(kinds)})",
        "Data digest": images["digest"],
        "Bound": terms.bound(result),
        "Mask": mask_share is not None and f"{percent(mask_share)} of the pixels may change",
        "Upload": data["threat"].get("upload"),
        "Pipeline": data["threat"].get("pipeline"),
        "Searched at": images.get("view") and f"{height}×{width} ({images['view']})",
        "Goal": terms.goal(result),
        "Attacker saw": terms.seen(result),
        "Attacker had": joined(terms.means(result) or ["nothing else"]),
        **{
            clipped(key).replace("_", " ").capitalize(): _written(value)
            for key, value in attacker.items()
            if value and key not in ("pool", "pool_labels")
        },
        "Attack": attack["name"] + (f", version {attack['version']}" if attack.get("version") else ""),
        "Strategies": _written(attack.get("strategies") or ""),
        "Settings": _written(attack["settings"]),
        "White-box attack": reference["attack"] if reference else data.get("white_box_absent"),
        "Gate": gate and f"--fail-under {gate['fail_under']} --gate {gate['mode']}",
        "Budget": counted(result.queries["budget"], "query", "queries"),
        "Seed": str(run["seed"]),
        "Sample’s seed": run.get("sample_seed") not in (None, run["seed"]) and str(run["sample_seed"]),
        "Time": f"{run['seconds']:,.1f} s",
        "Versions": _written(run.get("versions", {}), " "),
    }
    return {name: clipped(value, _LONGEST) for name, value in found.items() if value}


def _rebuilt_call(result: Result) -> str:
    """For runs that did not record theirs."""
    data, threat, attacker = result.data, result.data["threat"], result.data["attacker"]
    literals = {
        "attack": data["attack"]["name"],
        "settings": data["attack"]["settings"] or None,
        "norm": threat["norm"],
        "eps": threat["bound"],
        "target": threat["target"],
        "access": threat["access"],
        "budget": result.queries["budget"],
        "seed": data["run"]["seed"],
    }
    objects = {
        "labels": data["data"]["labelled"],
        "mask": threat["mask_share"] is not None,
        **{name: attacker.get(name) for name in ("pool", "pool_labels", "surrogates")},
    }
    arguments = [f"{name}={name}" for name, given in objects.items() if given]
    arguments += [f"{name}={value!r}" for name, value in literals.items() if value is not None]
    return f"feint.audit(model, images, {', '.join(arguments)})"


def _written(value: Any, link: str = "=") -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}{link}{inner}" for key, inner in value.items() if inner is not None)
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
