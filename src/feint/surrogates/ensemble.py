"""Weighted surrogates that are crafted on, measured and saved together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from feint.arena import Arena
from feint.errors import InputError
from feint.store import Arrays, Store
from feint.surrogates.backbones import WeightSource
from feint.surrogates.networks import build_network
from feint.surrogates.sharing import in_batches
from feint.surrogates.soften import softened
from feint.surrogates.tensors import load_weights, to_tensor, weights_of
from feint.threat import Bools, Ints, Pixels


@dataclass
class Ensemble:
    """`names` are the kinds of network, for members that feint built. The weights are equal unless given."""

    members: list[nn.Module]
    names: list[str]
    device: torch.device
    weights: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.members = [member.to(self.device).eval() for member in self.members]
        self.weights = self.weights or [1 / len(self.members) for _ in self.members]

    @classmethod
    def build(
        cls,
        kinds: Sequence[str],
        shape: tuple[int, ...],
        classes: int,
        device: torch.device,
        source: WeightSource | None = None,
    ) -> Ensemble:
        return cls([build_network(kind, shape, classes, source) for kind in kinds], list(kinds), device)

    def softened(self) -> Ensemble:
        return replace(self, members=list(map(softened, self.members)))

    def weighted(self) -> Iterator[tuple[nn.Module, float]]:
        return zip(self.members, self.weights, strict=True)

    def logits(self, pixels: Pixels) -> Tensor:
        """Members × images × classes, on the CPU."""

        @torch.no_grad()
        def part(rows: slice) -> Tensor:
            images = to_tensor(pixels[rows], self.device)
            return torch.stack([member(images) for member in self.members]).cpu()

        return torch.cat(in_batches(part, len(pixels), pixels.shape[1:], self.device), 1)

    def vote(self, logits: Tensor) -> Ints:
        weights = logits.new_tensor(self.weights)
        return torch.einsum("m,mnk->nk", weights, logits.softmax(2)).argmax(1).numpy()

    def all_fooled(self, pixels: Pixels, goals: Ints, targeted: bool) -> Bools:
        hits = self.logits(pixels).argmax(2).numpy() == goals
        return np.asarray((hits == targeted).all(0))

    def measure(self, arena: Arena, most: int = 1000) -> dict[str, float]:
        """Record each member's accuracy and agreement on the audited images, and return the members' means."""
        rows = np.sort(arena.rng("measure").permutation(len(arena.images))[:most])
        guesses = self.logits(arena.images[rows]).argmax(2).numpy()
        accuracies, agreements = ((guesses == truth[rows]).mean(1) for truth in (arena.labels, arena.clean.labels))
        for place, name in enumerate(self.names):
            shown = f"{name} {place + 1}" if self.names.count(name) > 1 else name
            arena.record_surrogate(shown, accuracy=float(accuracies[place]), agreement=float(agreements[place]))
        return {"accuracy": float(accuracies.mean()), "agreement": float(agreements.mean())}

    def save(self, store: Store, shape: tuple[int, ...], classes: int, **progress: Any) -> None:
        arrays: Arrays = {}
        for place, member in enumerate(self.members):
            arrays |= weights_of(member, f"{place}.")
        facts = {"kinds": self.names, "shape": shape, "classes": classes, "softened": True}
        store.save("surrogates", arrays, facts | progress)

    @classmethod
    def load(cls, store: Store, device: torch.device) -> tuple[Ensemble, dict[str, Any]] | None:
        """The saved ensemble and the progress saved with it."""
        if (saved := store.load("surrogates")) is None:
            return None
        arrays, facts = saved
        ensemble = cls.build(facts["kinds"], tuple(facts["shape"]), facts["classes"], device)
        ensemble.weights = facts.get("weights") or ensemble.weights
        for place, member in enumerate(ensemble.members):
            load_weights(member, arrays, f"{place}.")
        return ensemble, facts

    @classmethod
    def learnt(cls, store: Store, device: torch.device, *, to_craft: bool = False) -> Ensemble:
        """`to_craft` gives it the gradients that its run crafted with."""
        if (saved := cls.load(store, device)) is None or not saved[0].members:
            raise InputError("this run trained no surrogate, so there is nothing to craft with")
        return saved[0].softened() if to_craft and saved[1].get("softened") else saved[0]
