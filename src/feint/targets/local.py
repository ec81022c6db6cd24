"""What all models that run in this process share."""

import math
import os
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feint.errors import FeintError, InputError, ModelError
from feint.images import Shape
from feint.images.class_lists import fit_to_outputs
from feint.images.classes import Tag
from feint.images.stacking import usable_cores
from feint.targets.base import ModelOptions, Target
from feint.targets.choice import OutputChoice
from feint.targets.conventions import Convention, other_conventions
from feint.targets.failures import cause_of
from feint.targets.feed import Feed
from feint.targets.returns import ReturnReader, Unreadable
from feint.targets.signature import Signature
from feint.threat import Pixels

# Sixteen photos at 224 px, whose activations in a usual network take a few hundred megabytes.
_VALUES_IN_A_BATCH = 2_500_000


@dataclass(frozen=True)
class Classes:
    """What a model declares about its answers. None is unknown."""

    names: list[str] | None = None
    keys: list[int] | None = None
    """The number that it calls each column of its scores."""
    width: int | None = None
    outputs: list[str] | None = None


class LocalTarget(Target):
    part_size = Target.batch_size
    """The most images that the model runs at once."""

    def __init__(
        self,
        name: str,
        options: ModelOptions,
        feed: Feed,
        signature: Signature | None = None,
        classes: Classes | None = None,
    ) -> None:
        classes = classes or Classes()
        self.name, self.class_names, self.options = name, classes.names, options
        self.feed, self.signature = feed.overridden_by(options), signature
        self.feed.check_type(name)
        given = None if Tag.names_two_classes(options.class_names) else options.class_names
        names = fit_to_outputs(given, classes.width) if given else classes.names
        self.choice = OutputChoice.parse(options.output, names, classes.outputs)
        if not self.choice.tag and options.class_names and not given:
            names = list(options.class_names)
        self._reader = ReturnReader(names, self.choice, classes.keys)
        self.audited_names = self.choice.tag.class_names if self.choice.tag else self._reader.names or None
        self.class_numbers = self._reader.numbers
        self._has_answered = False
        if signature:
            self.fit = signature.fit()

    def prepare(self, shape: Shape) -> None:
        self.feed.check(shape[0])
        if self.signature:
            self.signature.shape_for(shape)
        self.batch_size = max(1, min(self.batch_size, _VALUES_IN_A_BATCH // math.prod(shape)))

    def other_conventions(self, channels: int) -> list[Convention]:
        feed = self.feed
        declared = feed.mean or feed.std or feed.channel_order != "rgb" or (feed.scale != 1 and not feed.whole_pixels)
        return [] if declared or self.options.sets_preprocessing else other_conventions(feed, channels)

    def predict(self, pixels: Pixels) -> NDArray[Any]:
        return self._predict(pixels, self.feed)

    def predict_with(self, pixels: Pixels, convention: Convention) -> NDArray[Any]:
        return self._predict(pixels, convention.applied_to(self.feed))

    def _predict(self, pixels: Pixels, feed: Feed) -> NDArray[Any]:
        batch = feed(pixels)
        if self.signature:
            batch = batch.reshape(len(batch), *self.signature.shape_for(pixels.shape[1:]))
        failure = ModelError if self._has_answered else InputError
        try:
            parts = np.array_split(batch, math.ceil(len(batch) / self.part_size))
            answers = [self._reader.read(self._run(part), len(part)) for part in parts]
        except FeintError:
            raise
        except Unreadable as error:
            raise failure(f"{self.name} {error}") from error
        except Exception as error:
            advice = "; the shape may not fit it, so check --layout and --size, or try --batch-size 1"
            advice = "" if self._has_answered else advice
            raise failure(
                f"{self.name} failed on {batch.dtype} images of shape {batch.shape} ({cause_of(error)}){advice}"
            ) from error
        self._has_answered = True
        self.choice, self.class_numbers = self._reader.choice, self._reader.numbers
        return join_outputs(answers)

    @abstractmethod
    def _run(self, batch: NDArray[Any]) -> Any:
        """Whatever the model returns."""


def model_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() else usable_cores()


def join_outputs(parts: list[NDArray[Any]]) -> NDArray[Any]:
    if len(parts) == 1:
        return parts[0]
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, parts)) else np.concatenate
    joined: NDArray[Any] = join(parts)
    return joined
