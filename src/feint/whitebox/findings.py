"""What the reference has found for each image, kept in the run folder so that no descent is repeated."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from feint.errors import InputError
from feint.store import write_atomically
from feint.threat import Threat
from feint.whitebox.stages import BOUNDED, GAP_OF_THE_BROKEN, NAME, PATCHES, PIXELS, UNBOUNDED, Stage


@dataclass
class Finding:
    done: list[int] = field(default_factory=list)
    """The stages that the image has been through."""
    gap: float = 1
    """The least share of its clean margin that a descent has left."""
    closest: int | None = None
    """The column of the wrong class that led there, or of its example's."""
    levels: float | None = None
    """The distance of its example, in grey levels."""
    answer: int | None = None


@dataclass
class Findings:
    """`absent` says why there is no reference."""

    bounded: bool
    images: dict[int, Finding] = field(default_factory=dict)
    seconds: float = 0
    absent: str | None = None
    attack: str = NAME
    norm: str = "linf"

    @property
    def stages(self) -> Sequence[Stage]:
        return {"l0": PIXELS, "patch": PATCHES}.get(self.norm, BOUNDED if self.bounded else UNBOUNDED)

    def next_stage(self, attacked: Sequence[int], broken_by_queries: Collection[int]) -> tuple[int, list[int]] | None:
        """The first stage that some images still need, and those images. None when the reference is complete."""
        for number, stage in enumerate(self.stages):
            due = []
            for image in attacked:
                finding = self.images.setdefault(image, Finding())
                gap = min(finding.gap, GAP_OF_THE_BROKEN) if image in broken_by_queries else finding.gap
                if number not in finding.done and gap <= stage.gap and not self.is_settled(image):
                    due.append(image)
            if due:
                return number, due
        return None

    def is_settled(self, image: int) -> bool:
        """Without a bound, only an example at one grey level cannot be bettered."""
        levels = self.images[image].levels
        return levels is not None and (self.bounded or levels <= 1)

    def save(self, path: Path) -> None:
        write_atomically(path, msgspec.json.encode(self))

    @classmethod
    def load(cls, path: Path, threat: Threat) -> Findings:
        if not path.exists():
            return cls(bounded=threat.eps is not None, norm=threat.norm)
        try:
            findings = msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"{path} is damaged; delete it, and the same command finds it all again") from error
        # The examples of another suite still stand, but its stages are not these.
        for finding in findings.images.values() if findings.attack != NAME else ():
            finding.done.clear()
        findings.attack = NAME
        return findings
