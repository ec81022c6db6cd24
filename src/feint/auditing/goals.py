"""`--target` turned into a class for each image."""

from collections.abc import Sequence

import numpy as np

from feint.errors import InputError
from feint.threat import Ints


def check_goal(goal: str | int | None, column: Ints | None, names: Sequence[str] | None) -> None:
    """Refuse what can be refused before the number of classes is known."""
    if goal == "column":
        if column is None:
            raise InputError("--target column needs a `target` column in the images' table")
    elif goal not in (None, "next"):
        _class_index(str(goal), names)


def resolve_goals(
    goal: str | int | None, labels: Ints, column: Ints | None, classes: int, names: Sequence[str] | None
) -> Ints:
    """Each image's class to reach or, without a target, its class to leave."""
    check_goal(goal, column, names)
    if goal is None:
        return labels
    if goal == "next":
        return (labels + 1) % classes
    goals = column if goal == "column" and column is not None else np.full_like(labels, _class_index(str(goal), names))
    if goals.min() < 0 or goals.max() >= classes:
        raise InputError(f"--target {goal} is outside the model's {classes} classes")
    return goals


def _class_index(written: str, names: Sequence[str] | None) -> int:
    if names and written in names:
        return names.index(written)
    if not written.isdecimal():
        raise InputError(f"--target is next, column, a class number or a class name, not {written!r}")
    return int(written)
