"""Crafting on surrogates and asking the model about the result."""

from dataclasses import dataclass

import numpy as np

from feint.arena import Arena
from feint.attacks.base import EVERY_NORM, Attack, Batch, Needs
from feint.crafting import Crafter
from feint.crafting.recipes import Method
from feint.devices import pick_device
from feint.store import Store
from feint.surrogates import Ensemble
from feint.surrogates.heads import HEAD_IMAGES, fit_head, supplied_surrogates
from feint.surrogates.replay_buffer import empty_buffer
from feint.surrogates.tensors import seeded
from feint.surrogates.training import MatchLogits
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
        threat, ensemble = arena.threat, ensemble.softened()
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
    needs = Needs(norms=EVERY_NORM, surrogates=True)

    def run(self, arena: Arena) -> None:
        ensemble = _supplied(arena)
        ensemble.measure(arena)
        self.transfer(arena, ensemble)


def _supplied(arena: Arena) -> Ensemble:
    """One with other classes gets a head that is fitted to the clean answers."""
    device, members = pick_device(arena.device), []
    for network, new_head in supplied_surrogates(arena, device):
        members.append(network)
        if new_head:
            clean = empty_buffer(arena, device, len(arena.images))
            clean.add(arena.images, arena.clean)
            fit_head(
                members[-1],
                clean.latest(min(len(clean), HEAD_IMAGES)),
                MatchLogits.for_answers(arena.clean),
                arena.tick,
            )
    return Ensemble(members, [f"supplied {place + 1}" for place in range(len(members))], device)


def craft_on_learnt(crafter: Crafter, store: Store, threat: Threat, batch: Batch, device: str) -> Pixels:
    crafter.check(threat)
    ensemble = Ensemble.learnt(store, pick_device(device), to_craft=True)
    goals = ensemble.vote(ensemble.logits(batch.pixels)) if batch.goals is None else batch.goals
    with seeded(np.random.default_rng(0)):
        return crafter(ensemble, threat, batch.pixels, goals)
