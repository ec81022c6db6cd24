"""Adversarial training (Madry et al., 2018), with as few attack steps as the model allows."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from feint import ranks
from feint.arithmetic import PER_ACTIVATION
from feint.crafting import Ball, Objective, descend
from feint.crafting.loop import SteepestStep
from feint.store import Arrays, Store
from feint.surrogates import Ensemble, Samples
from feint.surrogates.augment import mirror, shift
from feint.surrogates.cost import multiplications
from feint.surrogates.precision import MixedPrecision
from feint.surrogates.sharing import across_ranks, in_batches
from feint.surrogates.tensors import load_weights, seeded, to_tensor, weights_of
from feint.surrogates.training import Trainer, affordable_samples, match_labels, one_cycle
from feint.threat import WHITE, Ints, Pixels, Threat
from feint.whitebox.soft_gradients import softened_at

_ARITHMETIC = 9e13
_MOST_EPOCHS = 30
_FEWEST_BATCH, _MOST_BATCH, _USUAL_UPDATES = 16, 128, 3000
_RATE, _RATE_GROWTH = 0.018, 0.3
"""The learning rate at a bound of 1, and its power of the bound: a wider one needs weights that move further."""
_NEGLIGIBLE_LOSS = 1e-3
_WARM_UP = 0.15
"""The share of training over which the bound grows to its full size."""
_CHECK_STEPS = 12
"""They start with soft gradients, since a network can learn to hide from exact ones."""
_CHECKS_SHARE, _FEWEST_CHECKS, _MOST_CHECKS = 0.06, 3, 20
_TOO_WEAK, _COLLAPSED = 0.045, 0.2
"""By how much held-back images may fare better under the training attack than under a full one."""


@dataclass(frozen=True)
class Labelled:
    """`columns` are the labels, as places among the network's logits."""

    pixels: Pixels
    columns: Ints


@dataclass
class Progress:
    share: float = 0
    """Of the arithmetic that training may use."""
    level: int = 0
    """Which of the numbers of attack steps is in use."""
    checks: list[dict[str, float]] = field(default_factory=list)


class AdversarialTraining:
    """It starts with one step from a random point (Wong et al., 2020), which costs least.

    Where a full attack on held-back images does clearly better than that, it takes more steps. Where it does far
    better, the network has overfitted catastrophically, and goes back to its last check.
    """

    step_counts: tuple[int, ...] = (1, 3, 6, 10)

    def __init__(
        self,
        network: nn.Module,
        threat: Threat,
        training: Labelled,
        held_back: Labelled,
        store: Store,
        *,
        clean_share: float,
        effort: float,
        seed: int,
    ) -> None:
        self._network, self._threat, self._training, self._held_back = network, threat, training, held_back
        self._store, self._clean_share, self._seed = store, clean_share, seed
        self._device = next(network.parameters()).device
        cost = multiplications(network, training.pixels.shape[1:], self._device, per_value=PER_ACTIVATION)
        affordable = 3 * affordable_samples(_ARITHMETIC, cost, self._device)
        self._passes = effort * min(affordable, _MOST_EPOCHS * len(training.pixels) * self._passes_for(1))
        self._batch = int(np.clip(self._passes / self._passes_for(1) / _USUAL_UPDATES, _FEWEST_BATCH, _MOST_BATCH))
        checks = _CHECKS_SHARE * self._passes / (2 * _CHECK_STEPS * len(held_back.pixels))
        self._checks = int(np.clip(checks, _FEWEST_CHECKS, _MOST_CHECKS))
        each_value = threat.radius / threat.size(np.full(training.pixels.shape[1:], WHITE, np.float32))
        self._rate = _RATE * float(each_value) ** _RATE_GROWTH
        self._mirrored = self._ignores_mirroring()
        self.progress = Progress()
        if saved := ranks.agreed(partial(store.load, "training")):
            load_weights(network, saved[0])
            self.progress = Progress(**saved[1])

    def run(self, tick: Callable[[Progress], None]) -> None:
        """`tick` may raise to stop. What has been learnt by then is saved."""
        progress = self.progress
        trainer = Trainer(self._network.requires_grad_())
        with seeded(np.random.default_rng([self._seed, int(1e9 * progress.share)])):
            try:
                while len(progress.checks) < self._checks:
                    before = {name: weight.copy() for name, weight in weights_of(self._network).items()}
                    while progress.share < (len(progress.checks) + 1) / self._checks:
                        self._update(trainer, max(0, one_cycle(progress.share + 1e-3)))
                        progress.share += self._batch * self._passes_for(self._steps) / self._passes
                        tick(progress)
                    self._check(before)
                    self._save()
            finally:
                self._save()

    @property
    def _steps(self) -> int:
        return self.step_counts[self.progress.level]

    def _passes_for(self, steps: int) -> float:
        """The cost of one sample, in forward passes."""
        return 3 + 2 * steps * (1 - self._clean_share)

    def _draw(self) -> Samples:
        rows = torch.randint(len(self._training.pixels), (self._batch,)).numpy()
        parts = to_tensor(self._training.pixels[rows], self._device).chunk(8)
        images = torch.cat([shift(mirror(part) if self._mirrored else part) for part in parts])
        return Samples(images, torch.from_numpy(self._training.columns[rows]).to(self._device), None)

    def _update(self, trainer: Trainer, share_of_rate: float) -> None:
        samples = self._attacked(self._draw())
        loss = match_labels(trainer.forward(samples.images), samples)
        # Muon's steps do not shrink with the loss, and would go on inflating the logits until the scores saturate.
        trainer.descend(loss, self._rate * share_of_rate * min(1, loss.item() / _NEGLIGIBLE_LOSS))

    def _attacked(self, samples: Samples) -> Samples:
        images = samples.images
        # Ranks take consecutive rows, so each must attack the rows that it will train on.
        attacked = slice(None) if ranks.count() > 1 else slice(round(self._clean_share * self._batch), None)
        examples = images.clone()
        examples[attacked] = self._attack(images[attacked], samples.labels[attacked], self._steps)
        clean = torch.arange(self._batch, device=self._device) < round(self._clean_share * self._batch)
        return replace(samples, images=torch.where(clean[:, None, None, None], images, examples))

    def _attack(self, images: Tensor, labels: Tensor, steps: int, *, soft: bool = False) -> Tensor:
        ball = Ball.of(self._threat, images)
        ball = replace(ball, radius=ball.radius * min(1, self.progress.share / _WARM_UP))
        objective = Objective(Ensemble([_OwnRows(self._network)], [""], self._device), labels, targeted=False)
        step = SteepestStep(ball, lambda _: min(1.25, 2.5 / steps))
        numbers = iter(range(steps))

        def gradient(points: Tensor) -> Tensor:
            with softened_at(next(numbers) / steps) if soft else nullcontext():
                return objective.gradient(points)

        return descend(ball.sample(torch.randn_like(images)), gradient, step, ball.project, steps)

    def _check(self, before: Arrays) -> None:
        progress = self.progress
        clean, trained, robust = map(self._accuracy, (0, self._steps, _CHECK_STEPS))
        progress.checks.append({"share": progress.share, "steps": self._steps, "clean": clean, "robust": robust})
        if trained - robust > _TOO_WEAK and progress.level + 1 < len(self.step_counts):
            progress.level += 1
            if trained - robust > _COLLAPSED:
                load_weights(self._network, before)
                progress.checks.pop()
                progress.share = len(progress.checks) / self._checks

    def _accuracy(self, steps: int, view: Callable[[Tensor], Tensor] = lambda images: images) -> float:
        pixels, columns = self._held_back.pixels, torch.from_numpy(self._held_back.columns)

        def right(rows: slice) -> int:
            images, labels = view(to_tensor(pixels[rows], self._device)), columns[rows].to(self._device)
            images = self._attack(images, labels, steps, soft=steps == _CHECK_STEPS) if steps else images
            with torch.no_grad():
                return int((self._network(images).argmax(1) == labels).sum())

        return sum(in_batches(right, len(pixels), pixels.shape[1:], self._device)) / len(pixels)

    def _ignores_mirroring(self) -> bool:
        return self._accuracy(0, lambda images: images.flip(3)) >= 0.9 * self._accuracy(0)

    def _save(self) -> None:
        if not ranks.rank():
            self._store.save("training", weights_of(self._network), asdict(self.progress))
            self._store.trust()


class _OwnRows(nn.Module):
    """Under torchrun, each rank attacks only its part of a batch."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = MixedPrecision(network)

    def forward(self, images: Tensor) -> Tensor:
        return across_ranks(self.network, images)
