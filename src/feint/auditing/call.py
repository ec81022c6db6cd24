"""A call to `feint.audit` written as Python, so that its report can say how to repeat it."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from feint.targets.http import is_url, public_url

_POSITIONAL = ("model", "images")
_LONGEST_VALUE = 300


def written_call(audit: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    """Defaults are left out. An argument with no short literal, such as a module or an array, keeps only its name."""
    written = []
    for name, parameter in inspect.signature(audit).parameters.items():
        literal = _literal(arguments[name])
        if literal is None or len(literal) > _LONGEST_VALUE:
            literal = name
        if name in _POSITIONAL:
            written.append(literal)
        elif literal != _literal(parameter.default):
            written.append(f"{name}={literal}")
    return f"feint.audit({', '.join(written)})"


def _literal(value: Any) -> str | None:
    if value is None or isinstance(value, bool):
        return repr(value)
    if isinstance(value, Real):
        return repr(int(value) if isinstance(value, Integral) else float(value))
    if isinstance(value, str | Path):
        return repr(public_url(str(value)) if is_url(value) else str(value))
    if not isinstance(value, Mapping | list | tuple) or len(value) > _LONGEST_VALUE:
        return None
    parts = [_literal(part) for part in (value.values() if isinstance(value, Mapping) else value)]
    if None in parts:
        return None
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{str(key)!r}: {part}' for key, part in zip(value, parts, strict=True))}}}"
    return f"[{', '.join(map(str, parts))}]"
