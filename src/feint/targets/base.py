"""A model behind one method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import NDArray

from feint.images import Fit, Shape
from feint.threat import Pixels


@dataclass(frozen=True)
class ModelOptions:
    """What the user says about a model where the model does not tell."""

    layout: Literal["nchw", "nhwc", "flat"] | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    size: tuple[int, int] | None = None
    """Height and width to resize and crop the images to."""
    output: str | None = None
    """Which output holds the answer: a name or, in a server's JSON, a path."""
    threshold: float = 0.5
    """A single sigmoid at or above this means class 1."""
    class_names: tuple[str, ...] | None = None
    device: str = "auto"
    offline: bool = False


class Target(ABC):
    """Only the oracle calls `predict`."""

    name: str
    """How the model is shown in results. Never holds a secret."""
    digest: str | None = None
    """Of the weights, where feint can see them. Without one, a resumed run asks again about a few images."""
    fit: Fit = Fit()
    class_names: list[str] | None = None
    batch_size: int = 256
    concurrency: int = 1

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
