"""DaST: a substitute trained without any images."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn

from feint.arena import Arena
from feint.attacks.checkpointed import train_in_rounds
from feint.attacks.transfer import CraftingAttack
from feint.devices import pick_device
from feint.generators.losses import exploration, imitation
from feint.generators.networks import NOISE, ImageMaker
from feint.generators.schedule import training_batch
from feint.surrogates import Ensemble, ReplayBuffer
from feint.surrogates.backbones import IMAGENET_WEIGHTS, WeightSource
from feint.surrogates.public import named_network
from feint.surrogates.replay_buffer import empty_buffer
from feint.surrogates.tensors import load_weights, seeded, to_pixels, weights_of
from feint.surrogates.training import Trainer, mean_of, one_cycle

_ROUNDS = 10
_RATE = 0.002


@dataclass(frozen=True)
class Dast(CraftingAttack):
    """Needs no pool: a generator invents the queries that train a substitute."""

    name = "dast"

    architecture: str = "a"
    backbone: str = IMAGENET_WEIGHTS
    beta: float = 1.0
    replay: int = 2

    def run(self, arena: Arena) -> None:
        device, shape = pick_device(arena.device), arena.images.shape[1:]
        buffer = empty_buffer(arena, device, arena.budget)
        buffer.restore(arena.store, "answers")
        with seeded(arena.rng("players")):
            maker = ImageMaker(shape, arena.classes).to(device)
            ensemble, progress = Ensemble.load(arena.store, device) or (
                self._new_substitute(arena, device),
                {"rounds": 0},
            )
        if saved := arena.store.load("image-maker"):
            load_weights(maker, saved[0])

        def play(number: int) -> dict[str, float] | None:
            if self.spare(arena) < 2:
                return None
            return {"loss": self._round(arena, number, maker, ensemble.members[0], buffer)}

        def save(number: int) -> None:
            buffer.save(arena.store, "answers")
            arena.store.save("image-maker", weights_of(maker))
            ensemble.save(arena.store, shape, arena.classes, rounds=number + 1)

        # A generator that only repeats itself costs nothing, so the rounds are counted as well as the queries.
        numbers = range(progress["rounds"], progress["rounds"] + 2 * _ROUNDS)
        train_in_rounds(arena, "substitute", numbers, ensemble, play, save)
        self.transfer(arena, ensemble)

    def _new_substitute(self, arena: Arena, device: torch.device) -> Ensemble:
        network = named_network(arena, self.architecture, WeightSource.named(self.backbone, arena.offline))
        return Ensemble([network], [self.architecture], device)

    def _round(self, arena: Arena, number: int, maker: nn.Module, substitute: nn.Module, buffer: ReplayBuffer) -> float:
        # Muon's steps stay as long once the answers are learnt, and fill the substitute's gradient with noise.
        inventor, student, losses = Trainer(maker, "adam"), Trainer(substitute, "adam"), []
        fit, device = partial(imitation, beta=self.beta), buffer.device
        # Each batch of queries makes several training steps.
        batch = training_batch(arena.budget * (1 + self.replay) / 2, arena.images[0].size)
        for step in range(steps := math.ceil(arena.budget / (_ROUNDS * batch))):
            if (count := min(batch, self.spare(arena), buffer.capacity)) < 2:
                break
            intended = torch.randint(arena.classes, (count,), device=device)
            images = inventor.forward(torch.randn((count, NOISE), device=device), intended)
            answers = arena.ask(pixels := to_pixels(images), stage="learn")
            buffer.add(pixels, answers)
            if len(answered := torch.tensor(answers.labels >= 0, device=device).nonzero()[:, 0]) < 2:
                continue
            samples = buffer.latest(len(answered))
            seeking = exploration(substitute(images[answered]), samples, intended[answered], self.beta)
            inventor.descend(seeking, _RATE)
            rate = _RATE * one_cycle((number % _ROUNDS + (step + 0.5) / steps) / _ROUNDS)
            losses.append(student.step(samples, fit, rate))
            for _ in range(self.replay):
                student.step(buffer.sample(batch), fit, rate)
        return mean_of(losses) if losses else 0
