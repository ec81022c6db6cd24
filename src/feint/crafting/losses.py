"""Losses to minimise, one value for each image. A goal is the class to reach or, untargeted, the class to leave."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor, bool], Tensor]


def _own_and_others(logits: Tensor, goals: Tensor) -> tuple[Tensor, Tensor]:
    return logits.gather(1, goals[:, None])[:, 0], logits.scatter(1, goals[:, None], -torch.inf)


def cross_entropy(logits: Tensor, goals: Tensor, targeted: bool) -> Tensor:
    loss = functional.cross_entropy(logits, goals, reduction="none")
    return loss if targeted else -loss


def margin(logits: Tensor, goals: Tensor, targeted: bool) -> Tensor:
    """Negative once the goal is met."""
    own, others = _own_and_others(logits, goals)
    return others.amax(1) - own if targeted else own - others.amax(1)


def log_odds(logits: Tensor, goals: Tensor, targeted: bool) -> Tensor:
    """A smooth margin. It points the way that cross-entropy does, but never saturates."""
    own, others = _own_and_others(logits, goals)
    return others.logsumexp(1) - own if targeted else own - others.logsumexp(1)


def lead_over(logits: Tensor, labels: Tensor, rivals: Tensor) -> Tensor:
    """The numerator of the targeted DLR loss. Its denominator only undoes a scale, which a steepest step ignores."""
    return (logits.gather(1, labels[:, None]) - logits.gather(1, rivals[:, None]))[:, 0]
