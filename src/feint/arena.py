"""All that an attack is handed: the images, the threat, and a way to ask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import xxhash

from feint.answers import Answers
from feint.images.pipeline import Pipeline
from feint.store import Store
from feint.threat import Bools, Floats, Ints, Pixels, Threat

if TYPE_CHECKING:
    from torch import nn


Watcher = Callable[[Pixels, Ints | None, Answers], None]
"""Takes queries, their owners and their answers."""


class QueryService(Protocol):
    """The audit's side of the arena, behind which the model, the meter and the judge stay."""

    def submit(self, pixels: Pixels, owners: Ints | None, stage: str) -> int: ...
    def collect(self, ticket: int) -> Answers: ...
    def concurrent(self) -> bool: ...
    def spent(self) -> int: ...
    def remaining(self) -> int: ...
    def charges(self) -> Ints: ...
    def levels(self) -> Floats: ...
    def example(self, image: int) -> Pixels: ...
    def note(self, section: str, values: dict[str, Any]) -> None: ...
    def tick(self, activity: str | None, progressed: bool = False) -> None: ...
    def wait_for_progress(self) -> None: ...


@dataclass(frozen=True)
class Arena:
    """Arrays are indexed by audited image. Only the images in `unsolved()` are worth a query."""

    threat: Threat
    images: Pixels
    labels: Ints
    goals: Ints
    """The class to reach in a targeted run, and otherwise the class to leave."""
    attacked: Bools
    clean: Answers
    classes: int
    pool: Pixels
    """Empty when the user gave none."""
    pool_labels: Ints | None
    surrogates: Sequence["nn.Module"]
    """The user's own models, from float NCHW in [0, 1] to logits."""
    budget: int
    seed: int
    device: str
    """As the user gave it; `feint.surrogates.pick_device` resolves `auto`."""
    offline: bool
    store: Store
    """Checkpoints, and what `feint craft` will need."""
    compression: Pipeline
    """The JPEG steps that a query is known to go through, where they act at about its own resolution."""
    _service: QueryService
    _watcher: Watcher = lambda pixels, owners, answers: None

    def ask(self, pixels: Pixels, owners: Ints | None = None, stage: str = "search") -> Answers:
        """Ask the model about uint8 NCHW images. One with an owner is charged to that image and judged for it.

        When the budget or the time runs out, this ends the attack by raising.
        """
        return self.submit(pixels, owners, stage)()

    def submit(self, pixels: Pixels, owners: Ints | None = None, stage: str = "search") -> Callable[[], Answers]:
        """`ask` in two halves: what is returned collects the answers. Leave `pixels` as they are until then."""
        ticket = self._service.submit(pixels, owners, stage)

        def collect() -> Answers:
            answers = self._service.collect(ticket)
            self._watcher(pixels, owners, answers)
            return answers

        return collect

    @property
    def concurrent(self) -> bool:
        """Whether the model works on a submitted batch while the attack prepares the next."""
        return self._service.concurrent()

    def watched_by(self, watcher: Watcher) -> "Arena":
        """The same arena, but with every query and its answer also shown to `watcher`."""
        return replace(self, _watcher=watcher)

    @property
    def spent(self) -> int:
        return self._service.spent()

    @property
    def remaining(self) -> int:
        return self._service.remaining()

    def charges(self) -> Ints:
        """The queries charged to each image so far."""
        return self._service.charges()

    def best_levels(self) -> Floats:
        """The distance of each image's best example in grey levels, or inf."""
        return self._service.levels()

    def best_example(self, image: int) -> Pixels:
        return self._service.example(image)

    def unsolved(self) -> Ints:
        """The attacked images without an example or, under `--eps min`, whose example could be closer."""
        levels = self.best_levels()
        return np.flatnonzero(self.attacked & (levels > 1 if self.threat.minimise else np.isinf(levels)))

    def rng(self, *purpose: str | int) -> np.random.Generator:
        """A random stream that depends only on the run's seed and on what it is for."""
        return np.random.default_rng([self.seed, *(xxhash.xxh32_intdigest(str(part).encode()) for part in purpose)])

    def tick(self, activity: str | None = None, *, progressed: bool = False) -> None:
        """Call often during work that sends no query: it shows `activity` and honours `--max-time`.

        `progressed` says that some work has been done which a checkpoint would keep.
        """
        self._service.tick(activity, progressed)

    def wait_for_progress(self) -> None:
        """Put off `--max-time` until the next paid query, or the next tick that has `progressed`."""
        self._service.wait_for_progress()

    def ticker(self, activity: str) -> Callable[[], None]:
        return lambda: self.tick(activity)

    def disclose(self, **resources: Any) -> None:
        """Name something that the attacker had, such as `pretrained=[...]`, for the result."""
        self._service.note("attacker", resources)

    def record_curve(self, name: str, step: int, **values: float) -> None:
        """Add a point to a training curve. The queries spent so far are added to it."""
        self._service.note(f"curve:{name}", {str(step): {"step": step, "queries": self.spent, **values}})

    def record_surrogate(self, name: str, *, accuracy: float, agreement: float, weight: float | None = None) -> None:
        """Say how often a surrogate gives the audited images' labels, and the model's answers to them."""
        measures = {"accuracy": accuracy, "agreement": agreement} | ({} if weight is None else {"weight": weight})
        self._service.note("surrogates", {name: {"name": name, **measures}})

    def record_field(self, name: str, images: Ints, values: Sequence[Any]) -> None:
        """Add a field, such as `fooled_surrogates`, to these images' rows in the result."""
        self._service.note(f"field:{name}", dict(zip(map(str, images.tolist()), values, strict=True)))
