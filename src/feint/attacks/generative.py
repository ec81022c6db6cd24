"""What DDSG-GAN and AdvGAN share: set up the game, play it with checkpoints, and use the generator once."""

import math
from abc import abstractmethod
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from feint.arena import Arena
from feint.attacks.base import Attack, Batch, Needs
from feint.attacks.checkpointed import train_in_rounds
from feint.attacks.transfer import Transfer, craft_on_learnt
from feint.devices import pick_device
from feint.errors import InputError
from feint.generators.curriculum import Curriculum, curriculum_for
from feint.generators.d1 import choose_d1, give_classes, sized
from feint.generators.game import Game, Rules
from feint.generators.networks import USUAL_WIDTH, Design, build_critic
from feint.generators.perturber import Perturber, described_generator, saved_generator
from feint.generators.prioritised_replay import PrioritisedReplay
from feint.generators.schedule import Schedule
from feint.store import Store
from feint.surrogates import Ensemble, ReplayBuffer
from feint.surrogates.backbones import IMAGENET_WEIGHTS, WeightSource, is_pretrained
from feint.surrogates.cost import multiplications
from feint.surrogates.public import named_network
from feint.surrogates.replay_buffer import empty_buffer
from feint.surrogates.soften import frozen, softened
from feint.surrogates.tensors import load_weights, seeded, weights_of
from feint.surrogates.training import affordable_samples, device_factor
from feint.surrogates.training_set import add_pool_images, ignores_mirroring
from feint.threat import Pixels, Threat

_UNTARGETED_WORK, _TARGETED_WORK = 14e12, 42e12
"""Multiplications at an effort of 1. A targeted generator has a separate task for each class."""
_D1_SHARE = 4 / 7
_WIDEST = 96
_LEAST_WAVE_QUERIES, _MOST_WAVE_QUERIES = 200, 6000
_REFINING_STEPS = 50
_PRIORITIES = ("clean difficulty", "queue difficulty")


@dataclass(frozen=True)
class GenerativeAttack(Attack):
    """`final` is what makes the examples: the generator and then `steps` on D1, or FGSM or PGD on D1."""

    needs = Needs(pool=True, bound=True)
    crafting_settings = ("final", "steps")

    generator: Design = "encoder-decoder"
    width: int | None = None
    d1: str = "auto"
    backbone: str = IMAGENET_WEIGHTS
    queue: int = 60_001
    effort: float = 1.0
    wave: bool = True
    share: float = 1.0
    final: Literal["generator", "fgsm", "pgd"] = "generator"
    steps: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.share <= 1:
            raise InputError("the setting share is above 0 and at most 1")

    @property
    def refined(self) -> bool:
        """Whether the game has feint's additions to the published algorithm."""
        return False

    @property
    def clipped(self) -> bool:
        """Whether a new generator's output is clipped to the bound, and not scaled to it."""
        return False

    @abstractmethod
    def rules(self, arena: Arena, curriculum: Curriculum) -> Rules: ...

    def plan(
        self, arena: Arena, pool: int, queries: int, samples: float, d1_samples: float, curriculum: Curriculum
    ) -> Schedule:
        return Schedule.fitted(pool, queries, samples, d1_samples, arena.images[0].size, curriculum)

    def run(self, arena: Arena) -> None:
        with seeded(arena.rng("players")):
            game, progress = self._set_up(arena)
            if len(game.clean) and not progress["begun"]:
                game.warm_up(self._wave_queries(arena, game))
        # Rounds go on counting through the schedule that a higher budget starts.
        earlier = progress["played"] - progress["epoch"]

        def save(number: int) -> None:
            self._save(arena, game, progress | {"epoch": number - earlier, "played": number, "begun": True})

        numbers = range(progress["played"] + 1, earlier + game.schedule.epochs + 1 if len(game.clean) else 0)
        surrogate = game.perturber.surrogate
        train_in_rounds(arena, self.name, numbers, surrogate, lambda number: game.play(number - earlier), save)
        if self.final != "generator":
            Transfer(method=self.final, tries=1).transfer(arena, surrogate)
        elif len(images := arena.unsolved()):
            goals = arena.goals[images]
            with seeded(arena.rng("examples")):
                examples = self._as_set(game.perturber)(arena.images[images], goals, arena.ticker("crafting"))
            fooled = surrogate.all_fooled(examples, goals, arena.threat.targeted)
            arena.record_field("fooled_surrogates", images, fooled.tolist())
            arena.ask(examples, images, "generate")

    def _wave_queries(self, arena: Arena, game: Game) -> int:
        """A pretrained D1 is blind to the finest waves, to which many models fall."""
        queries = min(_MOST_WAVE_QUERIES, game.spare() // 10, int(self.effort * 4 * _MOST_WAVE_QUERIES))
        suited = self.refined and not arena.threat.targeted and is_pretrained(game.perturber.surrogate.names[0])
        return queries if self.wave and suited and queries >= _LEAST_WAVE_QUERIES else 0

    def craft(self, store: Store, threat: Threat, batch: Batch, device: str) -> Pixels:
        if self.final != "generator":
            return craft_on_learnt(Transfer(method=self.final).crafter, store, threat, batch, device)
        perturber = Perturber.learnt(store, threat, pick_device(device), self.generator, self.share)
        perturber, goals = self._as_set(perturber), batch.goals
        if goals is None:
            # One pass needs no labels.
            d1, count = perturber.surrogate, len(batch.pixels)
            goals = d1.vote(d1.logits(batch.pixels)) if perturber.steps else np.zeros(count, np.int64)
        with seeded(np.random.default_rng(0)):
            return perturber(batch.pixels, goals)

    def _as_set(self, perturber: Perturber) -> Perturber:
        return perturber if self.steps is None else replace(perturber, steps=self.steps)

    def _set_up(self, arena: Arena) -> tuple[Game, dict[str, Any]]:
        """New players, or the saved ones. A higher budget starts a further schedule from where they are."""
        device, shape, budget = pick_device(arena.device), arena.images.shape[1:], arena.budget
        conditions = arena.classes if arena.threat.targeted else 1
        critic = build_critic(shape[0]).to(device)
        clean, queue = empty_buffer(arena, device, len(arena.pool)), empty_buffer(arena, device, self.queue)

        def spare() -> int:
            return max(0, arena.remaining - len(arena.unsolved()))

        arrays, progress = arena.store.load("generator") or ({}, {})
        if progress:
            generator = saved_generator(self.generator, arrays, progress).to(device)
            load_weights(critic, arrays, "critic.")
            learnt = Ensemble.learnt(arena.store, device)
            kind, d1 = learnt.names[0], learnt.members[0]
            clean.restore(arena.store, "pool-answers")
            queue.restore(arena.store, "queue")
        else:
            kind, d1 = self._new_d1(arena, device)
            d1.to(device).eval()
            progress = {"shape": shape, "conditions": conditions, "played": 0, "begun": False, "budget": 0}
            progress["width"] = self.width or self._affordable_width(arena, device)
            progress |= {"excitation": self.refined, "clipped": self.clipped}
            generator = described_generator(self.generator, progress).to(device).eval()
            progress["mirrored"] = ignores_mirroring(arena)
            wanted = min(clean.capacity, max(0, budget // 2 - len(arena.images)))
            add_pool_images(arena, clean, 0, wanted, arena.remaining // 2)
            if kind.startswith("timm:") and len(clean):
                give_classes(arena, d1, clean)
        curriculum = curriculum_for(kind)
        if progress["budget"] != budget:
            schedule = self._schedule(arena, generator, d1, clean, spare(), curriculum)
            progress |= {"budget": budget, "epoch": 0, "schedule": asdict(schedule)}
        schedule = Schedule(**progress["schedule"])
        replica = schedule.makes_a_replica(arena.images[0].size) and not is_pretrained(kind)
        transferring, steps = self.refined and not replica, _REFINING_STEPS if self.refined else 0
        progress |= {"transferring": transferring, "steps": steps}
        guide = Ensemble([softened(d1) if transferring else frozen(d1)], [kind], device)
        perturber = Perturber.described(generator, arena.threat, guide, self.share, progress)
        replays = PrioritisedReplay(clean, untried=5.0), PrioritisedReplay(queue, untried=1.0)
        for key, replay in zip(_PRIORITIES, replays, strict=True):
            replay.restore(arrays, key)
        rules = self.rules(arena, curriculum)
        return Game(arena, perturber, d1, critic, replays[0], replays[1], rules, schedule, spare), progress

    def _work(self, arena: Arena) -> float:
        return self.effort * (_TARGETED_WORK if arena.threat.targeted else _UNTARGETED_WORK)

    def _plenty(self, arena: Arena, device: torch.device) -> float:
        """The arithmetic, as a multiple of an untargeted run's default on a CPU."""
        return self._work(arena) * device_factor(device) / _UNTARGETED_WORK

    def _affordable_width(self, arena: Arena, device: torch.device) -> int:
        """More arithmetic goes equally to size, which is the width squared, and to samples."""
        width = USUAL_WIDTH * math.pow(max(1, self._plenty(arena, device)), 0.25)
        return min(_WIDEST, 8 * round(width / 8))

    def _new_d1(self, arena: Arena, device: torch.device) -> tuple[str, nn.Module]:
        source = WeightSource.named(self.backbone, arena.offline)
        if self.d1 == "auto":
            return choose_d1(arena, source, self._plenty(arena, device), device)
        kind = sized(self.d1, arena.images.shape[1:])
        return kind, named_network(arena, kind, source)

    def _schedule(
        self,
        arena: Arena,
        generator: nn.Module,
        d1: nn.Module,
        clean: ReplayBuffer,
        queries: int,
        curriculum: Curriculum,
    ) -> Schedule:
        shape, device = arena.images.shape[1:], clean.device
        own = multiplications(generator, shape, device, torch.zeros(1, dtype=torch.int64, device=device))
        cost = multiplications(d1, shape, device)
        work = self._work(arena)
        # The generator's gradient passes through D1, which saves D1 the gradient of its weights.
        samples = affordable_samples(work * (1 - _D1_SHARE), own + cost * 2 / 3, device)
        d1_samples = affordable_samples(work * _D1_SHARE, cost, device)
        return self.plan(arena, max(1, len(clean)), queries, samples, d1_samples, curriculum)

    def _save(self, arena: Arena, game: Game, progress: dict[str, Any]) -> None:
        """The generator's file goes last, since it says which epoch is done."""
        if progress["played"] == 1:
            game.clean.buffer.save(arena.store, "pool-answers")
        game.queue.buffer.save(arena.store, "queue")
        game.perturber.surrogate.save(arena.store, arena.images.shape[1:], arena.classes)
        difficulties = (replay.difficulty.cpu().numpy() for replay in (game.clean, game.queue))
        others = weights_of(game.critic, "critic.") | dict(zip(_PRIORITIES, difficulties, strict=True))
        game.perturber.save(arena.store, others, progress)
        # A resumed run has only the saved D1, so an unbroken one carries on from that too.
        game.d1.load_state_dict(game.guide.state_dict())
