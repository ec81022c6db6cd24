"""The parts of `result.json` that readers rely on. A run may come from someone else, so they are checked."""

from collections.abc import Callable
from typing import Any

from feint.runs.summary import STATUSES

_LARGEST = 10**15
_Rule = Callable[[Any], bool]


def is_number(value: Any) -> bool:
    """Whether a JSON value can be drawn or divided. NaN and the infinities cannot."""
    return type(value) in (int, float) and abs(value) < _LARGEST


def _amount(value: Any) -> bool:
    return is_number(value) and value >= 0


def _count(value: Any) -> bool:
    return type(value) is int and 0 <= value < _LARGEST


def _text(value: Any) -> bool:
    return isinstance(value, str)


def _interval(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(_amount, value))


def _shape(value: Any) -> bool:
    return _list_of(_count)(value) and len(value) == 3 and value[0] in (1, 3) and all(value)


def _optional(rule: _Rule) -> _Rule:
    return lambda value: value is None or rule(value)


def _list_of(rule: _Rule) -> _Rule:
    return lambda value: isinstance(value, list) and all(map(rule, value))


def _table_of(rule: _Rule) -> _Rule:
    return lambda value: isinstance(value, dict) and all(map(rule, value.values()))


def _point(value: Any) -> bool:
    return isinstance(value, dict) and is_number(value.get("step")) and _count(value.get("queries"))


_SHARES = ("clean_accuracy", "success_rate", "robust_accuracy")
_ROW = {
    "id": _text,
    "status": STATUSES.__contains__,
    "queries": _count,
    "original": _text,
    **dict.fromkeys(("label", "target", "clean_answer", "answer"), _optional(_count)),
    **dict.fromkeys(("distance", "confidence"), _optional(_amount)),
    **dict.fromkeys(("file", "stage"), _optional(_text)),
}
_EXAMPLE = {"label": _count, "answer": _count, "distance": _amount, "file": _text, "total_at_break": _count}
_RESULT = {
    "complete": lambda value: isinstance(value, bool),
    "stopped": _text,
    "summary": {
        **dict.fromkeys(("images", "attacked", *STATUSES), _count),
        **dict.fromkeys((*_SHARES, "median_distance"), _optional(_amount)),
        **{f"{share}_interval": _optional(_interval) for share in _SHARES},
    },
    "queries": {"budget": _count, "total": _count, "uncertain": _count, "by_stage": _table_of(_count)},
    "threat": {
        "norm": ("linf", "l2").__contains__,
        "access": ("label", "scores").__contains__,
        "eps": _optional(_amount),
        "bound": _text,
        "target": _optional(_text),
        "mask_share": _optional(_amount),
    },
    "attack": {"name": _text, "settings": _table_of(lambda _: True)},
    "attacker": {"pool": _count, "surrogates": _list_of(_text), "pretrained": _list_of(_text)},
    "model": {"name": _text, "digest": _optional(_text), "classes": _count, "class_names": _optional(_list_of(_text))},
    "data": {"name": _text, "digest": _text, "shape": _shape, "labelled": lambda value: isinstance(value, bool)},
    "run": {"command": _optional(_text), "seed": lambda value: type(value) is int, "seconds": _amount},
    "surrogates": _list_of(lambda value: isinstance(value, dict)),
    "curves": _table_of(_list_of(_point)),
    "images": _list_of(lambda value: isinstance(value, dict)),
}


def find_fault(data: dict[str, Any]) -> str | None:
    """The name of the first field that is missing or of the wrong kind."""
    if fault := _fault(data, _RESULT):
        return fault
    example = _EXAMPLE if data["threat"]["target"] is None else _EXAMPLE | {"target": _count}
    for index, row in enumerate(data["images"]):
        if fault := _fault(row, _ROW) or (row["status"] == "broken" and _fault(row, example)):
            return f"images[{index}].{fault}"
    return None


def _fault(table: dict[str, Any], rules: dict[str, Any]) -> str | None:
    for key, rule in rules.items():
        if key not in table or not (isinstance(table[key], dict) if isinstance(rule, dict) else rule(table[key])):
            return key
        if isinstance(rule, dict) and (inner := _fault(table[key], rule)):
            return f"{key}.{inner}"
    return None
