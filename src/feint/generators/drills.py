"""Lessons that come up more often while they are hard."""

import torch
from torch import Tensor

from feint.answers import Answers
from feint.store import Arrays
from feint.surrogates import Lessons
from feint.threat import Pixels

_FLOOR = 0.1
"""Of the mean difficulty, so that an easy lesson still comes back."""


class Drills:
    """`difficulty` is in order of age, the newest first. A lesson that has not been tried has `untried`."""

    def __init__(self, lessons: Lessons, untried: float) -> None:
        self.lessons, self._untried = lessons, untried
        self.difficulty = torch.full((len(lessons),), untried, device=lessons.device)

    def __len__(self) -> int:
        return len(self.lessons)

    def add(self, pixels: Pixels, answers: Answers) -> None:
        before = self.lessons.added
        self.lessons.add(pixels, answers)
        fresh = self.difficulty.new_full((self.lessons.added - before,), self._untried)
        self.difficulty = torch.cat([fresh, self.difficulty])[: len(self)]

    def pick(self, count: int) -> Tensor:
        """The ages of `count` lessons."""
        weights = self.difficulty + _FLOOR * self.difficulty.mean() + 1e-6
        return torch.multinomial(weights, count, replacement=True)

    def grade(self, ages: Tensor, difficulty: Tensor, pace: float) -> None:
        self.difficulty[ages] = self.difficulty[ages].lerp(difficulty.detach(), pace)

    def restore(self, arrays: Arrays, key: str) -> None:
        if key in arrays and len(arrays[key]) == len(self):
            self.difficulty = torch.tensor(arrays[key], device=self.lessons.device)
