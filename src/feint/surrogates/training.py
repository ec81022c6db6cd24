"""Fitting one network to the model's answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint import ranks
from feint.answers import Answers
from feint.surrogates.adam import Adam
from feint.surrogates.augment import mirror, shift
from feint.surrogates.muon import Muon
from feint.surrogates.precision import in_mixed_precision
from feint.surrogates.replay_buffer import GROUP, Samples, filled
from feint.surrogates.sharing import across_ranks, replicated

BATCH = 64
_SPREAD = 3
_DIFFERENCES_WEIGHT, _DIVERGENCE_WEIGHT = 15, 0.6
_ACCELERATOR_FACTOR = 20
Optimiser = Literal["muon", "sgd", "adam"]
Fit = Callable[[Tensor, Samples], Tensor]
"""From a network's logits and the samples to the loss."""


def match_labels(logits: Tensor, samples: Samples) -> Tensor:
    return functional.cross_entropy(logits, samples.labels)


def match_smoothed_labels(logits: Tensor, samples: Samples) -> Tensor:
    return functional.cross_entropy(logits, samples.labels, label_smoothing=0.1)


def match_probabilities(logits: Tensor, samples: Samples) -> Tensor:
    assert samples.scores is not None
    return functional.cross_entropy(logits, samples.scores.softmax(1))


@dataclass(frozen=True)
class MatchLogits:
    """Regression on centred log-probabilities, which keep their information when the top probability is 1.

    Small changes to one image move its scores far less than a surrogate errs on it. So the differences within a group
    of such answers are fitted apart, which is what teaches the model's gradient.
    """

    scale: float

    @classmethod
    def for_answers(cls, answers: Answers) -> MatchLogits | None:
        """Scaled so that any model's scores have the same spread. None when the scores are missing or flat."""
        if answers.scores is None:
            return None
        scores = answers.scores[answers.labels >= 0]
        if np.median(np.isfinite(scores).sum(axis=1)) < 2:
            return None
        spread = float(filled(torch.from_numpy(scores)).std(1).mean())
        return cls(_SPREAD / spread) if spread > 0 else None

    def __call__(self, logits: Tensor, samples: Samples) -> Tensor:
        assert samples.scores is not None
        error = logits - (wanted := self.scale * samples.scores)
        error = error - error.mean(1, keepdim=True)
        # Regression alone spends its first steps on the unlikely classes.
        divergence = functional.kl_div(logits.log_softmax(1), wanted.softmax(1), reduction="batchmean")
        loss = functional.smooth_l1_loss(error, torch.zeros_like(error)) + _DIVERGENCE_WEIGHT * divergence
        if not samples.grouped:
            return loss
        spreads = error[: samples.grouped].view(-1, GROUP, error.shape[1]).var(1, correction=0).mean(1)
        return loss + _DIFFERENCES_WEIGHT * (spreads + 1e-4).sqrt().mean()


def augmented(samples: Samples, *, mirrored: bool = False) -> Samples:
    images = shift(samples.images)
    return replace(samples, images=mirror(images) if mirrored else images)


class Trainer:
    """Keeps an optimiser's state for one network, which stays in evaluation mode between steps."""

    def __init__(
        self,
        network: nn.Module,
        optimiser: Optimiser = "muon",
        *,
        frozen_statistics: bool = False,
        momentum: float = 0.5,
    ) -> None:
        """`momentum` is Adam's, and is low by default, as GANs need."""
        self.network, self._replica, self._frozen_statistics = network, replicated(network), frozen_statistics
        self._optimiser: Muon | Adam | torch.optim.SGD
        if optimiser == "muon":
            self._optimiser = Muon(network)
        elif optimiser == "sgd":
            self._optimiser = torch.optim.SGD(network.parameters(), momentum=0.9)
        else:
            self._optimiser = Adam(network.parameters(), betas=(momentum, 0.999))

    def descend(self, loss: Tensor, rate: float) -> Tensor:
        """One step against the gradient of `loss`, for this network alone. Reading the loss would wait for a GPU."""
        self.network.zero_grad()
        with ranks.meeting():
            loss.backward(inputs=list(self.network.parameters()))
        if isinstance(self._optimiser, Muon | Adam):
            self._optimiser.step(rate)
        else:
            self._optimiser.param_groups[0]["lr"] = rate
            self._optimiser.step()
        return loss.detach()

    def forward(self, *inputs: Tensor) -> Tensor:
        """The network's output in training mode."""
        self.network.train(not self._frozen_statistics)
        output = in_mixed_precision(partial(across_ranks, self._replica), *inputs)
        self.network.eval()
        return output

    def step(self, samples: Samples, fit: Fit, rate: float) -> Tensor:
        return self.descend(fit(self.forward(samples.images), samples), rate)

    def train(
        self,
        draw: Callable[[int], Samples],
        fit: Fit,
        samples: int,
        rate: float,
        tick: Callable[[], None],
        batch: int = BATCH,
        done: int = 0,
    ) -> float:
        """One cycle of the learning rate over `samples` from `draw`, after `done` steps. Returns the closing loss."""
        steps = max(done + 1, samples // batch)
        losses = []
        for step in range(done, steps):
            losses.append(self.step(draw(batch), fit, rate * one_cycle((step + 0.5) / steps)))
            tick()
        return mean_of(losses[-10:])


def mean_of(figures: list[Tensor]) -> float:
    return float(torch.stack(figures).mean())


def device_factor(device: torch.device) -> int:
    """How many times a CPU's arithmetic a plan may use."""
    return 1 if device.type == "cpu" else _ACCELERATOR_FACTOR


def affordable_samples(work: float, cost: float, device: torch.device) -> float:
    """How many training samples `work` multiplications buy on a CPU, and more elsewhere, at `cost` a forward pass."""
    return work * device_factor(device) / (3 * cost)


def one_cycle(progress: float) -> float:
    return min(progress / 0.1, (1 - progress) / 0.9)
