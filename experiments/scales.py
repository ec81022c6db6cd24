"""The three sizes at which an experiment runs."""

from typing import Any, NamedTuple


class Scaled(NamedTuple):
    """A value for each scale."""

    smoke: Any
    cpu: Any
    full: Any


SCALES = Scaled._fields


def at_scale(value: Any, scale: str) -> Any:
    """`value`, with every `Scaled` inside it replaced."""
    if isinstance(value, dict):
        return {key: at_scale(inner, scale) for key, inner in value.items()}
    return getattr(value, scale) if isinstance(value, Scaled) else value
