"""What the substitute attacks share: rounds of asking and training, then crafting on the result."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

import torch

from feint.arena import Arena
from feint.attacks.base import Needs
from feint.attacks.checkpointed import train_in_rounds
from feint.attacks.transfer import CraftingAttack
from feint.devices import pick_device
from feint.errors import InputError
from feint.surrogates import Ensemble, ReplayBuffer
from feint.surrogates.cost import multiplications
from feint.surrogates.networks import build_network
from feint.surrogates.replay_buffer import Samples, empty_buffer
from feint.surrogates.tensors import seeded
from feint.surrogates.training import Fit, Trainer, affordable_samples, augmented
from feint.surrogates.training_set import pool_order
from feint.threat import Pixels

_RATES = {"muon": 0.01, "sgd": 0.01, "adam": 0.002}
_LEAST_FIRST_SAMPLES = 1500
_ROUND_WORK = 0.6e12
"""The most multiplications that one substitute's training takes in a round, at an effort of 1."""


@dataclass(frozen=True)
class SubstituteAttack(CraftingAttack):
    """`initial` pool images start the training set. `rounds` of augmentation follow, while the budget lasts."""

    needs = Needs(pool=True)

    initial: int | None = None
    rounds: int = 20
    passes: float = 5.0
    effort: float = 1.0
    optimiser: Literal["muon", "sgd", "adam"] = "muon"
    restart: bool = False

    def __post_init__(self) -> None:
        if self.initial == 0:
            raise InputError("the setting initial is at least 1")

    @abstractmethod
    def kinds(self) -> list[str]: ...

    @abstractmethod
    def fit(self, arena: Arena) -> Fit: ...

    @abstractmethod
    def first_size(self, queries: int) -> int:
        """The default for `initial`, given the queries that learning may use."""

    @abstractmethod
    def augment(self, ensemble: Ensemble, buffer: ReplayBuffer, first: int, number: int) -> Pixels:
        """The queries of round `number`, from 1. The `first` samples are the initial set."""

    def run(self, arena: Arena) -> None:
        device, shape = pick_device(arena.device), arena.images.shape[1:]
        buffer = empty_buffer(arena, device, arena.spent + arena.remaining)
        buffer.restore(arena.store, "answers")
        with seeded(arena.rng("substitutes")):
            fresh = {"rounds": 0, "first": min(len(arena.pool), self.initial or self.first_size(self.spare(arena)))}
            ensemble, progress = Ensemble.load(arena.store, device) or (
                Ensemble.build(self.kinds(), shape, arena.classes, device),
                fresh,
            )
        first = progress["first"]

        def play(number: int) -> dict[str, float] | None:
            if number and not len(buffer):
                return None
            queries = self.augment(ensemble, buffer, first, number) if number else arena.pool[pool_order(arena)[:first]]
            if not len(queries := queries[: min(self.spare(arena), buffer.capacity - len(buffer))]):
                return None
            buffer.add(queries, arena.ask(queries, stage="learn"))
            return {"loss": self._train(arena, ensemble, buffer, len(queries))}

        def save(number: int) -> None:
            buffer.save(arena.store, "answers")
            ensemble.save(arena.store, shape, arena.classes, rounds=number + 1, first=first)

        train_in_rounds(arena, "substitutes", range(progress["rounds"], self.rounds + 1), ensemble, play, save)
        self.transfer(arena, ensemble)

    def _train(self, arena: Arena, ensemble: Ensemble, buffer: ReplayBuffer, added: int) -> float:
        def draw(count: int) -> Samples:
            samples = buffer.sample(count)
            return augmented(samples) if torch.rand(()) < 0.5 else samples

        shape, losses = arena.images.shape[1:], []
        for place, kind in enumerate(ensemble.names):
            if self.restart:
                ensemble.members[place] = build_network(kind, shape, arena.classes).to(ensemble.device).eval()
            member = ensemble.members[place]
            cost = multiplications(member, shape, ensemble.device)
            from_scratch = self.restart or added >= len(buffer)
            wanted = max(_LEAST_FIRST_SAMPLES, self.passes * len(buffer)) if from_scratch else self.passes * added
            samples = int(min(wanted, affordable_samples(self.effort * _ROUND_WORK, cost, ensemble.device)))
            if len(buffer):
                trainer, tick = Trainer(member, self.optimiser), arena.ticker(f"training substitute {kind}")
                losses.append(trainer.train(draw, self.fit(arena), samples, _RATES[self.optimiser], tick))
        return sum(losses) / len(ensemble.members)
