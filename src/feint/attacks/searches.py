"""The plain searches as named attacks."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from feint.arena import Arena
from feint.attacks.base import Attack, Needs
from feint.search import Case, Driver, Search
from feint.search.rays import rays
from feint.search.square import square


class SearchAttack(Attack):
    """An attack that runs one search for each image, and resumes by replay."""

    @abstractmethod
    def search(self, case: Case) -> Search: ...

    def run(self, arena: Arena) -> None:
        # Broken images are passed too, so that a resumed run has the same cohorts.
        Driver(arena, self.search, np.flatnonzero(arena.attacked), name=self.name).advance()


@dataclass(frozen=True)
class Rays(SearchAttack):
    """RayS: flips blocks of a sign pattern, coarse to fine."""

    name = "rays"
    needs = Needs(norms=("linf",))

    def search(self, case: Case) -> Search:
        return rays(case)


@dataclass(frozen=True)
class Square(SearchAttack):
    """Square Attack: keeps each random square that lowers the score."""

    name = "square"
    needs = Needs(scores=True)

    share: float = 0.3

    def search(self, case: Case) -> Search:
        return square(case, share=self.share)
