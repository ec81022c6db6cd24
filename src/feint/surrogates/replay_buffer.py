"""Answered images to learn from, kept as resident tensors."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from feint.answers import Answers
from feint.arena import Arena
from feint.store import Store
from feint.surrogates.tensors import to_tensor
from feint.threat import Ints, Pixels

_MOST_BYTES = 2**28
_FLOOR_GAP = 3.0
GROUP = 4


@dataclass(frozen=True)
class Samples:
    """A batch: float images, the model's labels, and its log-probabilities where it gave scores."""

    images: Tensor
    labels: Tensor
    scores: Tensor | None
    grouped: int = 0
    """So many rows at the start come in groups of GROUP, each of which varies one image."""

    def __add__(self, other: Samples) -> Samples:
        scores = None if self.scores is None or other.scores is None else torch.cat([self.scores, other.scores])
        images, labels = torch.cat([self.images, other.images]), torch.cat([self.labels, other.labels])
        return Samples(images, labels, scores, self.grouped)


class ReplayBuffer:
    """A circular queue: once it is full, each new answer replaces the oldest. Memory is capped whatever is asked."""

    def __init__(self, shape: tuple[int, ...], classes: int, device: torch.device, capacity: int, scores: bool) -> None:
        columns = classes if scores else 0
        self.capacity = max(1, min(capacity, _MOST_BYTES // (math.prod(shape) + 4 * columns)))
        self.device, self.added = device, 0
        self.pixels = torch.empty((self.capacity, *shape), dtype=torch.uint8, device=device)
        self.labels = torch.empty(self.capacity, dtype=torch.int64, device=device)
        self._scores = torch.empty((self.capacity, columns), device=device)
        self._owners = torch.empty_like(self.labels)

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, pixels: Pixels, answers: Answers, owners: Ints | None = None) -> None:
        """`owners` are the images that these vary. Abstentions and invalid answers teach nothing, and are left out."""
        kept = np.flatnonzero(answers.labels >= 0)[-self.capacity :]
        if not len(kept):
            return
        self.added += len(kept)
        rows = self._last_rows(len(kept))
        self.pixels[rows] = torch.from_numpy(pixels[kept]).to(self.device)
        self.labels[rows] = torch.from_numpy(answers.labels[kept]).to(self.device)
        self._owners[rows] = -1 - rows if owners is None else torch.from_numpy(owners[kept]).to(rows.device)
        if self._scores.shape[1]:
            assert answers.scores is not None
            self._scores[rows] = filled(torch.from_numpy(answers.scores[kept])).to(self.device)

    def __getitem__(self, rows: Tensor) -> Samples:
        scores = self._scores[rows] if self._scores.shape[1] else None
        return Samples(to_tensor(self.pixels[rows], self.device), self.labels[rows], scores)

    def sample(self, count: int, recency: float = 1) -> Samples:
        """Random samples. The higher `recency` is above 1, the more the latest are favoured."""
        return self[self._random_rows(count, recency)]

    def sample_groups(self, count: int, recency: float = 1) -> Samples:
        """About `count` samples, each beside others with the same owner."""
        firsts = self._random_rows(math.ceil(count / GROUP), recency)
        alike = self._owners[: len(self)] == self._owners[firsts, None]
        rows = torch.cat([firsts[:, None], alike.float().multinomial(GROUP - 1, replacement=True)], 1).flatten()
        return replace(self[rows], grouped=len(rows))

    def _random_rows(self, count: int, recency: float) -> Tensor:
        return self._rows_aged((torch.rand(count, device=self.device) ** recency * len(self)).long())

    def _rows_aged(self, ages: Tensor) -> Tensor:
        return (self.added - 1 - ages) % self.capacity

    def shuffled(self) -> Callable[[int], Samples]:
        """Draws samples in a random order, none of them again before all have had their turn."""
        order = itertools.cycle(torch.randperm(len(self)).tolist())
        return lambda count: self[torch.tensor(list(itertools.islice(order, count)), device=self.device)]

    def aged(self, ages: Tensor) -> Samples:
        """The latest sample has age 0."""
        return self[self._rows_aged(ages)]

    def latest(self, count: int) -> Samples:
        return self[self._last_rows(count)]

    def _last_rows(self, count: int) -> Tensor:
        return torch.arange(self.added - count, self.added, device=self.device) % self.capacity

    def save(self, store: Store, name: str) -> None:
        oldest_first = self._last_rows(len(self))
        held = {"pixels": self.pixels, "labels": self.labels, "scores": self._scores, "owners": self._owners}
        store.save(name, {key: tensor[oldest_first].cpu().numpy() for key, tensor in held.items()})

    def restore(self, store: Store, name: str) -> None:
        if saved := store.load(name):
            arrays = saved[0]
            self.add(arrays["pixels"], Answers(arrays["labels"], arrays["scores"]), arrays.get("owners"))


def filled(scores: Tensor) -> Tensor:
    """A class that was left out, or rounded to zero, is known only to be less likely than all that were shown."""
    known = scores.isfinite()
    lowest = scores.where(known, 0).amin(1, keepdim=True)
    return scores.where(known, lowest - _FLOOR_GAP - (~known).sum(1, keepdim=True).clamp_min(1).log())


def empty_buffer(arena: Arena, device: torch.device, capacity: int) -> ReplayBuffer:
    return ReplayBuffer(arena.images.shape[1:], arena.classes, device, capacity, scores=arena.clean.scores is not None)
