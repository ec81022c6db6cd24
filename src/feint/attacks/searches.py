"""The plain searches as named attacks."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from feint.arena import Arena
from feint.attacks.base import Attack, Needs
from feint.errors import InputError
from feint.search import Case, Driver, Search
from feint.search.bandits import TILES, bandits
from feint.search.boundary import boundary
from feint.search.cgba import cgba
from feint.search.hopskipjump import hopskipjump
from feint.search.normals import SAMPLES
from feint.search.opt import DIRECTIONS, opt
from feint.search.rays import rays
from feint.search.sparse_rs import sparse_rs
from feint.search.square import square


class _SearchAttack(Attack):
    """An attack that runs one search for each image, and resumes by replay."""

    runs_beside_the_model = True

    def __post_init__(self) -> None:
        for setting, value in self.settings().items():
            if value is not None and value <= 0:
                raise InputError(f"the setting {setting} of {self.name} must be above 0")

    @abstractmethod
    def search(self, case: Case) -> Search: ...

    def run(self, arena: Arena) -> None:
        # Broken images are passed too, so that a resumed run has the same cohorts.
        Driver(arena, self.search, np.flatnonzero(arena.attacked), name=self.name).advance()


@dataclass(frozen=True)
class Rays(_SearchAttack):
    """RayS: flips blocks of a sign pattern, coarse to fine."""

    name = "rays"
    needs = Needs(norms=("linf",))

    def search(self, case: Case) -> Search:
        return rays(case)


@dataclass(frozen=True)
class HopSkipJump(_SearchAttack):
    """HopSkipJump: steps along the boundary's normal, estimated from labels."""

    name = "hopskipjump"

    samples: int = SAMPLES
    frequencies: int | None = None

    def search(self, case: Case) -> Search:
        return hopskipjump(case, samples=self.samples, frequencies=self.frequencies)


@dataclass(frozen=True)
class Cgba(_SearchAttack):
    """CGBA: estimates the boundary's normal, then searches one plane."""

    name = "cgba"

    samples: int = SAMPLES
    frequencies: int | None = None

    def search(self, case: Case) -> Search:
        return cgba(case, samples=self.samples, frequencies=self.frequencies)


@dataclass(frozen=True)
class Boundary(_SearchAttack):
    """Boundary Attack: a random walk along the decision boundary."""

    name = "boundary"

    frequencies: int | None = None

    def search(self, case: Case) -> Search:
        return boundary(case, frequencies=self.frequencies)


@dataclass(frozen=True)
class Opt(_SearchAttack):
    """Opt: gradient descent on the distance to the decision boundary."""

    name = "opt"

    samples: int = DIRECTIONS
    frequencies: int | None = None

    def search(self, case: Case) -> Search:
        return opt(case, samples=self.samples, frequencies=self.frequencies)


@dataclass(frozen=True)
class Square(_SearchAttack):
    """Square Attack: keeps each random square that brings the scores nearer the goal."""

    name = "square"
    needs = Needs(scores=True)

    share: float | None = None

    def search(self, case: Case) -> Search:
        return square(case, share=self.share)


@dataclass(frozen=True)
class Bandits(_SearchAttack):
    """Bandits: follows a running estimate of the gradient of the scores."""

    name = "bandits"
    needs = Needs(scores=True)

    tiles: int = TILES

    def search(self, case: Case) -> Search:
        return bandits(case, tiles=self.tiles)


@dataclass(frozen=True)
class SparseRs(_SearchAttack):
    """Sparse-RS: random search for a few pixels or a patch."""

    name = "sparse-rs"
    needs = Needs(norms=("l0", "patch"))

    def search(self, case: Case) -> Search:
        return sparse_rs(case)
