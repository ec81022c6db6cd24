"""What every attack is: settings, needs and a `run`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, get_args

from feint.arena import Arena
from feint.errors import InputError
from feint.store import Store
from feint.threat import Access, Ints, Norm, Pixels, Threat

EVERY_NORM: tuple[Norm, ...] = get_args(Norm)


@dataclass(frozen=True)
class Needs:
    norms: tuple[Norm, ...] = ("linf", "l2")
    scores: bool = False
    pool: bool = False
    surrogates: bool = False
    bound: bool = False
    """Whether `--eps min` and `--eps none` are out of reach."""


@dataclass(frozen=True)
class Batch:
    """New images for `feint craft`. `goals` is None where they came without labels in an untargeted run."""

    pixels: Pixels
    goals: Ints | None


class Attack(ABC):
    """Subclass as a frozen dataclass: its fields are the settings that `--set` changes."""

    name: ClassVar[str] = "custom"
    needs: ClassVar[Needs] = Needs()
    crafting_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that `feint craft` may change after training."""
    runs_beside_the_model: ClassVar[bool] = False
    """Whether `run` may be called on another thread, so that a local model can answer what it has submitted."""

    @abstractmethod
    def run(self, arena: Arena) -> None:
        """Attack `arena.unsolved()`. Called again on a resumed or extended run, when past answers are free."""

    def craft(self, store: Store, threat: Threat, batch: Batch, device: str) -> Pixels:
        """Make examples for new images from what `run` saved, with no queries."""
        raise InputError(f"{self.name} learns nothing that could craft examples for new images")

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)} if is_dataclass(self) else {}

    def described(self) -> dict[str, Any]:
        """The name and the settings as JSON, whatever a user's own attack holds."""
        plain = {
            key: value if isinstance(value, str | int | float | None) else type(value).__name__
            for key, value in self.settings().items()
        }
        return {"name": self.name, "settings": plain}

    def check(self, threat: Threat, *, access: Access | None, pool: bool, surrogates: bool) -> None:
        """Refuse an audit that this attack cannot do. `access` is None while it is not known yet."""
        unmet = {
            f"works under --norm {' or '.join(self.needs.norms)} only": threat.norm not in self.needs.norms,
            "needs scores, but only labels are available": self.needs.scores and access == "label",
            "needs --pool, other images to learn from": self.needs.pool and not pool,
            "needs at least one --surrogate": self.needs.surrogates and not surrogates,
            "needs a number for --eps": self.needs.bound and threat.eps is None,
        }
        for problem, found in unmet.items():
            if found:
                raise InputError(f"{self.name} {problem}")
        self.check_threat(threat)

    def check_threat(self, threat: Threat) -> None:  # noqa: B027
        """Refuse a threat that does not go with this attack's settings."""
