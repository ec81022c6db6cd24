"""The losses of DDSG-GAN, AdvGAN and DaST. Each is a mean over the batch, to be minimised."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from feint.constraints import lengths
from feint.crafting.losses import log_odds, margin
from feint.surrogates.replay_buffer import Samples

_LEAST_CROSS_ENTROPY = 0.01
_FULL_OUTPUT = 2


def confusion(logits: Tensor, goals: Tensor, targeted: bool) -> Tensor:
    """Equation 12, 1 / CE, guarded where CE nears 0. It has no targeted form, so that is CE to the target."""
    entropy = functional.cross_entropy(logits, goals)
    return entropy if targeted else 1 / (entropy + _LEAST_CROSS_ENTROPY)


def probability_margin(logits: Tensor, goals: Tensor, targeted: bool) -> Tensor:
    """Equation 15, with the sign that a loss to minimise needs."""
    return margin(logits.softmax(1), goals, targeted).mean()


def soft_hinge(logits: Tensor, goals: Tensor, targeted: bool, confidence: float) -> Tensor:
    """Keeps pushing until the log-odds are `confidence` past the boundary, where probabilities have saturated."""
    return functional.softplus(log_odds(logits, goals, targeted) + confidence).mean()


def unreality(verdicts: Tensor) -> Tensor:
    """Equation 13, log(1 − D2), from D2's log-odds."""
    return functional.logsigmoid(-verdicts).mean()


def critic_loss(on_originals: Tensor, on_examples: Tensor) -> Tensor:
    """Equation 9, negated."""
    return -functional.logsigmoid(on_originals).mean() - unreality(on_examples)


def excess_length(change: Tensor, allowed: float) -> Tensor:
    """AdvGAN's hinge on the L2 norm."""
    return (lengths(change) - allowed).relu().mean()


def saturation(output: Tensor) -> Tensor:
    """Far out on the sigmoid no gradient comes back, and a generator whose output is there stops learning."""
    return (output.abs() - _FULL_OUTPUT).relu().square().mean()


def imitation(logits: Tensor, samples: Samples, beta: float) -> Tensor:
    """DaST's d: CE on the model's label, plus `beta` times the squared error on its probabilities."""
    loss = functional.cross_entropy(logits, samples.labels)
    if samples.scores is None:
        return loss
    return loss + beta * functional.mse_loss(logits.softmax(1), samples.scores.softmax(1))


def exploration(logits: Tensor, samples: Samples, intended: Tensor, beta: float) -> Tensor:
    """DaST's generator seeks images that the substitute gets wrong, in every class."""
    return torch.exp(-imitation(logits, samples, beta)) + 0.2 * functional.cross_entropy(logits, intended)


@dataclass(frozen=True)
class GeneratorLoss:
    """The weight of each part. `confusion`, `realism` and `margin` are DDSG-GAN's γ1, γ2 and γ3 (equation 16)."""

    confusion: float = 0
    realism: float = 0
    margin: float = 0
    hinge: float = 0
    confidence: float = 0
    length: float = 0
    allowed_length: float = 0

    def __call__(
        self, logits: Tensor, verdicts: Tensor | None, change: Tensor, goals: Tensor, targeted: bool
    ) -> Tensor:
        loss = (
            self.confusion * confusion(logits, goals, targeted)
            + self.margin * probability_margin(logits, goals, targeted)
            + self.hinge * soft_hinge(logits, goals, targeted, self.confidence)
            + self.length * excess_length(change, self.allowed_length)
        )
        return loss if verdicts is None else loss + self.realism * unreality(verdicts)
