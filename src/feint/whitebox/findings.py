"""What the reference has found for each image, kept in the run folder so that no descent is repeated."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from feint.errors import InputError
from feint.store import write_atomically
from feint.whitebox.stages import BOUNDED, GAP_OF_THE_BROKEN, NAME, UNBOUNDED, Stage


@dataclass
class Finding:
    done: list[int] = field(default_factory=list)
    """The stages that the image has been through."""
    gap: float = 1
    """The least share of its clean margin that a descent has left."""
    closest: int | None = None
    """The column of the wrong class that led there."""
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

    @property
    def stages(self) -> Sequence[Stage]:
        return BOUNDED if self.bounded else UNBOUNDED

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
        images = {image: vars(finding) for image, finding in self.images.items()}
        content = {"attack": NAME, "seconds": self.seconds, "absent": self.absent, "images": images}
        write_atomically(path, json.dumps(content).encode())

    @classmethod
    def load(cls, path: Path, *, bounded: bool) -> "Findings":
        if not path.exists():
            return cls(bounded)
        try:
            saved = json.loads(path.read_bytes())
            # The examples of another suite still stand, but its stages are not these.
            afresh: dict[str, list[int]] = {} if saved["attack"] == NAME else {"done": []}
            images = {int(image): Finding(**finding | afresh) for image, finding in saved["images"].items()}
            return cls(bounded, images, float(saved["seconds"]), saved["absent"])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged; delete it, and the same command finds it all again") from error
