"""What was audited and how: all that is needed to repeat a run."""

from typing import Any

from feint.report import verdict
from feint.report.text import clipped, counted, joined, percent
from feint.runs import Result

_LONGEST = 2000


def facts(result: Result) -> dict[str, str]:
    data = result.data
    model, images, attacker, run = data["model"], data["data"], data["attacker"], data["run"]
    channels, height, width = images["shape"]
    kinds = [f"{height}×{width}", "grey" if channels == 1 else "colour"]
    kinds.append("labelled" if images["labelled"] else "unlabelled, so the model’s clean answers stand in")
    mask_share, confirm = data["threat"]["mask_share"], model.get("confirm")
    found = {
        "Model": f"{model['name']} ({counted(model['classes'], 'class', 'classes')})",
        "Model digest": model["digest"] or "none: feint could not see its weights",
        "Confirmation": isinstance(confirm, dict)
        and f"{confirm.get('k')} of {confirm.get('n')} repeats had to fool it",
        "Images": f"{images['name']} ({counted(result.summary['images'], 'image')}, {', '.join(kinds)})",
        "Data digest": images["digest"],
        "Bound": verdict.bound(result),
        "Mask": mask_share is not None and f"{percent(mask_share)} of the pixels may change",
        "Goal": verdict.goal(result),
        "Attacker saw": verdict.seen(result),
        "Attacker had": joined(verdict.means(result) or ["nothing else"]),
        **{
            clipped(key).replace("_", " ").capitalize(): _written(value)
            for key, value in attacker.items()
            if value and key not in ("pool", "pool_labels")
        },
        "Attack": data["attack"]["name"],
        "Settings": _written(data["attack"]["settings"]),
        "Budget": counted(result.queries["budget"], "query", "queries"),
        "Seed": str(run["seed"]),
        "Time": f"{run['seconds']:,.1f} s",
        "Versions": _written(run.get("versions", {}), " "),
    }
    return {name: clipped(value, _LONGEST) for name, value in found.items() if value}


def _written(value: Any, link: str = "=") -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}{link}{inner}" for key, inner in value.items())
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
