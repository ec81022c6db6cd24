"""A model behind one method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from feint.images import Fit, Shape
from feint.targets.choice import OutputChoice
from feint.targets.conventions import Convention
from feint.threat import Pixels


@dataclass(frozen=True)
class ModelOptions:
    """What the user says about a model where the model does not tell."""

    layout: Literal["nchw", "nhwc", "flat"] | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None
    size: tuple[int, int] | None = None
    """Height and width to resize and crop the images to."""
    output: str | None = None
    """Which output holds the answer: a name, a tag of a multi-label model or, in a server's JSON, a path."""
    threshold: float = 0.5
    """A single sigmoid at or above this means class 1."""
    class_names: tuple[str, ...] | None = None
    device: str = "auto"
    offline: bool = False

    @property
    def sets_preprocessing(self) -> bool:
        return bool(self.scale or self.mean or self.std or self.channel_order)


class Target(ABC):
    """Only the oracle calls `predict`."""

    name: str
    """How the model is shown in results. Never holds a secret."""
    digest: str | None = None
    """Of the weights, where feint can see them. Without one, a resumed run asks again about a few images."""
    code_digest: str | None = None
    """Of file.py, for a callable. Its weights may be elsewhere, so a resumed run still checks answers."""
    fit: Fit = Fit()
    class_names: list[str] | None = None
    """The model's own."""
    audited_names: list[str] | None = None
    """Of the classes that `predict` answers with: the user's list fitted to the model, or a tag's two."""
    class_numbers: list[int] | None = None
    """The classes that exist, where they are not all the numbers from 0. The first answer may be what tells."""
    choice: OutputChoice = OutputChoice()
    takes_files = False
    """Whether it is sent image files, which may have any size."""
    batch_size: int = 256
    concurrency: int = 1

    def count_classes(self, given: int | None) -> int | None:
        """How many class numbers there are, if that is known before any answer. `given` is from `--classes`."""
        if self.choice.tag:
            return 2
        if self.audited_names:
            return len(self.audited_names)
        numbers = self.class_numbers
        return max(numbers) + 1 if numbers and given in (None, len(numbers)) else given

    def other_conventions(self, channels: int) -> list[Convention]:
        """The preprocessing that it might need, where neither the user nor the model has said."""
        return []

    def predict_with(self, pixels: Pixels, convention: Convention) -> NDArray[Any]:
        """`predict` under one of `other_conventions`."""
        raise NotImplementedError

    def prepare(self, shape: Shape) -> None:  # noqa: B027
        """Called once before the first query, to refuse images that cannot fit. Sends no image."""

    @abstractmethod
    def predict(self, pixels: Pixels) -> NDArray[Any]:
        """Answer with integer labels (N, negative to abstain) or float logits or probabilities (N × classes).

        Scores may be a masked array, whose mask marks classes that the reply left out. A row that is all masked
        abstains, and NaN is an invalid answer.
        """

    def close(self) -> None:  # noqa: B027
        """Release connections."""
