"""Surrogates that are weighted by the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import nn

from feint.threat import Floats

_SHARPNESS = 3
_LEAST_REACH = 0.02


@dataclass
class Member:
    """`guide` is frozen, and is what gradients are taken from."""

    name: str
    kind: str | None
    """How to build the network again. None for one of the user's, which is not saved."""
    guide: nn.Module = field(repr=False)
    cost: float
    """The arithmetic of a forward pass on one image."""
    trained: str = "never"
    """`never`, in `copies` that join as new members, or `itself`."""
    reach: float | None = None
    """The mean share of the way to the goal that its examples take the model. None until it is measured."""
    shifting: float | None = None
    """The share of its gradients to take on a shifted view. None until that is measured, and then it is all."""
    smoothing: float = 0
    """The share of its gradient to blur. A robust model ignores the fine detail that a surrogate relies on."""
    accuracy: float = 0
    agreement: float | None = None

    def facts(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "guide"}


def weights_by_reach(members: Sequence[Member]) -> Floats:
    """A surrogate that is half as good as the best only adds noise, so it gets an eighth of the weight."""
    weights = np.array([max(member.reach or 0, _LEAST_REACH) for member in members]) ** _SHARPNESS
    return np.asarray(weights / weights.sum())
