"""The attacks by name, and their settings as users write them."""

import json
from collections.abc import Mapping
from importlib import import_module
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from feint.attacks.base import Attack
from feint.errors import InputError

# Imported on demand: a plain search should not wait for torch.
ATTACKS = {
    "auto": "auto:Auto",
    "guided": "auto:Guided",
    "linear-ensemble": "linear_ensemble:LinearEnsemble",
    "jacobian": "jacobian:Jacobian",
    "transfer": "transfer:Transfer",
    "ddsg": "ddsg:Ddsg",
    "advgan": "advgan:AdvGan",
    "dast": "dast:Dast",
    "rays": "searches:Rays",
    "hopskipjump": "searches:HopSkipJump",
    "cgba": "searches:Cgba",
    "boundary": "searches:Boundary",
    "opt": "searches:Opt",
    "square": "searches:Square",
    "bandits": "searches:Bandits",
    "sparse-rs": "searches:SparseRs",
}


def attack_class(name: str) -> type[Attack]:
    if name not in ATTACKS:
        raise InputError(f"there is no attack {name!r}; choose from {', '.join(ATTACKS)}")
    module, member = ATTACKS[name].split(":")
    found: type[Attack] = getattr(import_module(f"feint.attacks.{module}"), member)
    return found


def build_attack(attack: str | Attack, settings: Mapping[str, Any]) -> Attack:
    if isinstance(attack, Attack):
        if settings:
            raise InputError("settings apply to an attack given by name; set them on your attack instead")
        return attack
    kind = attack_class(attack)
    known, hints = kind().settings(), get_type_hints(kind)
    values = {}
    for written, value in settings.items():
        key = written.replace("-", "_")
        if key not in known:
            raise InputError(f"{attack} has no setting {written!r}; it has {', '.join(known) or 'none'}")
        values[key] = _convert(key, value, hints[key])
    return kind(**values)


def upgraded_settings(name: str, recorded: dict[str, Any]) -> dict[str, Any]:
    """A run's settings as this release would record them. One that came later has its default."""
    if name not in ATTACKS:
        return recorded
    # The first `auto` and `guided` recorded no `exclude`, and had one backbone.
    if name in ("auto", "guided") and "exclude" not in recorded and recorded["backbone"] == "timm/resnet18.a1_in1k":
        recorded = recorded | {"backbone": "auto"}
    return {key: recorded.get(key, default) for key, default in attack_class(name)().settings().items()}


def _convert(key: str, value: Any, hint: Any) -> Any:
    """Settings are words, flags, and numbers that are not negative."""
    choices = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    words = [word for choice in choices if get_origin(choice) is Literal for word in get_args(choice)]
    if isinstance(value, str) and (value in words or str in choices):
        return value
    try:
        parsed = json.loads(value.lower().replace("none", "null")) if isinstance(value, str) else value
    except ValueError:
        parsed = value
    if type(parsed) is int and int not in choices and float in choices:
        parsed = float(parsed)
    if type(parsed) in choices and (parsed is None or 0 <= parsed < float("inf")):
        return parsed
    kinds = {int: "a whole number from 0", float: "a number from 0", bool: "true or false", type(None): "none"}
    wanted = words + [kinds[choice] for choice in choices if choice in kinds]
    raise InputError(f"the setting {key} is {' or '.join(wanted)}, not {value!r}")
