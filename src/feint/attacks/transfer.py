"""Crafting on surrogates and asking the model about the result."""

from dataclasses import dataclass

import numpy as np

from feint.arena import Arena
from feint.attacks.base import Attack, Batch, Needs
from feint.crafting import Crafter
from feint.crafting.recipes import Method
from feint.devices import pick_device
from feint.errors import InputError
from feint.store import Store
from feint.surrogates import Ensemble
from feint.surrogates.soften import softened
from feint.surrogates.tensors import seeded
from feint.threat import Pixels, Threat

_CHUNK = 256


@dataclass(frozen=True)
class CraftingAttack(Attack):
    """An attack that ends by crafting on surrogates, up to `tries` times for each image."""

    crafting_settings = ("method", "steps", "confidence")

    method: Method = "auto"
    steps: int = 30
    confidence: float = 10.0
    tries: int = 5

    @property
    def crafter(self) -> Crafter:
        return Crafter(self.method, self.steps, self.confidence)

    def check_threat(self, threat: Threat) -> None:
        self.crafter.check(threat)

    def spare(self, arena: Arena) -> int:
        """The queries that learning may use, once enough are set aside for the examples."""
        images = len(arena.unsolved())
        return max(0, arena.remaining - max(images, min(self._tries(arena) * images, arena.budget // 8)))

    def _tries(self, arena: Arena) -> int:
        return 1 if self.method in ("fgsm", "cw") or arena.threat.eps is None else max(1, self.tries)

    def transfer(self, arena: Arena, ensemble: Ensemble) -> None:
        """Tries after the first start from a random point, so the methods without one have a single try."""
        threat = arena.threat
        for attempt in range(self._tries(arena)):
            unsolved = arena.unsolved()
            for images in np.split(unsolved, range(_CHUNK, len(unsolved), _CHUNK)):
                if not len(images) or not arena.remaining:
                    return
                goals, tick = arena.goals[images], arena.ticker("crafting")
                with seeded(arena.rng("transfer", attempt, images[0])):
                    examples = self.crafter(
                        ensemble, threat, arena.images[images], goals, scatter=attempt > 0, tick=tick
                    )
                arena.record_field(
                    "fooled_surrogates", images, ensemble.all_fooled(examples, goals, threat.targeted).tolist()
                )
                arena.ask(examples, images, "transfer")

    def craft(self, store: Store, threat: Threat, batch: Batch, device: str) -> Pixels:
        return craft_on_learnt(self.crafter, store, threat, batch, device)


@dataclass(frozen=True)
class Transfer(CraftingAttack):
    """Crafts on the --surrogate models, with no training."""

    name = "transfer"
    needs = Needs(surrogates=True)

    def run(self, arena: Arena) -> None:
        check_surrogates(arena)
        ensemble = _supplied(arena)
        ensemble.measure(arena)
        self.transfer(arena, ensemble)


def _supplied(arena: Arena) -> Ensemble:
    names = [f"supplied {place + 1}" for place in range(len(arena.surrogates))]
    return Ensemble([softened(module) for module in arena.surrogates], names, pick_device(arena.device))


def check_surrogates(arena: Arena) -> None:
    for place, module in enumerate(arena.surrogates):
        classes = Ensemble([module], [""], pick_device(arena.device)).logits(arena.images[:1]).shape[2]
        if classes != arena.classes:
            raise InputError(f"surrogate {place + 1} has {classes} classes, but the model has {arena.classes}")


def craft_on_learnt(crafter: Crafter, store: Store, threat: Threat, batch: Batch, device: str) -> Pixels:
    ensemble = Ensemble.learnt(store, pick_device(device))
    goals = ensemble.vote(ensemble.logits(batch.pixels)) if batch.goals is None else batch.goals
    with seeded(np.random.default_rng(0)):
        return crafter(ensemble, threat, batch.pixels, goals)
