"""A replay buffer whose samples come up more often while they are hard."""

import torch
from torch import Tensor

from feint.answers import Answers
from feint.store import Arrays
from feint.surrogates import ReplayBuffer
from feint.threat import Pixels

_FLOOR = 0.1
"""Of the mean difficulty, so that an easy sample still comes back."""


class PrioritisedReplay:
    """`difficulty` is in order of age, the newest first. A sample that has not been tried has `untried`."""

    def __init__(self, buffer: ReplayBuffer, untried: float) -> None:
        self.buffer, self._untried = buffer, untried
        self.difficulty = torch.full((len(buffer),), untried, device=buffer.device)

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, pixels: Pixels, answers: Answers) -> None:
        before = self.buffer.added
        self.buffer.add(pixels, answers)
        fresh = self.difficulty.new_full((self.buffer.added - before,), self._untried)
        self.difficulty = torch.cat([fresh, self.difficulty])[: len(self)]

    def pick(self, count: int) -> Tensor:
        """The ages of `count` samples."""
        weights = self.difficulty + _FLOOR * self.difficulty.mean() + 1e-6
        return torch.multinomial(weights, count, replacement=True)

    def update(self, ages: Tensor, difficulty: Tensor, share: float) -> None:
        self.difficulty[ages] = self.difficulty[ages].lerp(difficulty.detach(), share)

    def restore(self, arrays: Arrays, key: str) -> None:
        if key in arrays and len(arrays[key]) == len(self):
            self.difficulty = torch.tensor(arrays[key], device=self.buffer.device)
