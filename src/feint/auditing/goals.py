"""`--target` turned into a class for each image."""

from collections.abc import Sequence

import numpy as np

from feint.errors import InputError
from feint.images.classes import NameIndex
from feint.threat import Ints


def check_goal(goal: str | int | None, column: Ints | None, names: Sequence[str] | None) -> None:
    """Refuse what can be refused before the number of classes is known."""
    if goal == "column":
        if column is None:
            raise InputError("--target column needs a `target` column in the images' table")
    elif goal not in (None, "next"):
        _class_index(str(goal), names)


def resolve_goals(
    goal: str | int | None,
    labels: Ints,
    column: Ints | None,
    classes: int,
    names: Sequence[str] | None,
    class_numbers: Sequence[int] | None = None,
) -> Ints:
    """Each image's class to reach or, without a target, its class to leave.

    `class_numbers` are the classes that the model has, where they are not all the numbers below `classes`.
    """
    check_goal(goal, column, names)
    if goal is None:
        return labels
    existing = np.unique(class_numbers) if class_numbers else np.arange(classes)
    if goal == "next":
        return existing[np.searchsorted(existing, labels, side="right") % len(existing)]
    goals = column if goal == "column" and column is not None else np.full_like(labels, _class_index(str(goal), names))
    if not np.isin(goals, existing).all():
        listed = f": {', '.join(map(str, existing[:20]))}" if class_numbers else ""
        raise InputError(f"--target {goal} is outside the model's {len(existing)} classes{listed}")
    return goals


def _class_index(written: str, names: Sequence[str] | None) -> int:
    if names and written in names:
        return names.index(written)
    if not written.isdecimal():
        if len(found := NameIndex(names or ()).find(written)) == 1:
            return min(found)
        raise InputError(f"--target is next, column, a class number or a class name, not {written!r}")
    return int(written)
