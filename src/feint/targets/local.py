"""What all models that run in this process share."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feint.errors import FeintError, InputError, ModelError
from feint.images import Shape
from feint.targets.base import ModelOptions, Target
from feint.targets.failures import cause_of
from feint.targets.feed import Feed
from feint.targets.returns import ReturnReader, Unreadable
from feint.targets.signature import Signature
from feint.threat import WHITE, Pixels

# Sixteen photos at 224 px, whose activations in a usual network take a few hundred megabytes.
_VALUES_IN_A_BATCH = 2_500_000


class LocalTarget(Target):
    part_size = Target.batch_size
    """The most images that the model runs at once."""

    def __init__(
        self,
        name: str,
        options: ModelOptions,
        feed: Feed,
        signature: Signature | None = None,
        class_names: list[str] | None = None,
    ) -> None:
        self.name, self.class_names = name, class_names
        self._feed, self._signature = feed.overridden_by(options), signature
        self._reader = ReturnReader(options.class_names or class_names, options.output)
        self._has_answered = False
        if signature:
            self.fit = signature.fit()
        if np.issubdtype(feed.dtype, np.integer) and (self._feed.scale != WHITE or options.mean or options.std):
            raise InputError(f"{name} takes whole pixel values, so --scale, --mean and --std do not apply")

    def prepare(self, shape: Shape) -> None:
        self._feed.check(shape[0])
        if self._signature:
            self._signature.shape_for(shape)
        self.batch_size = max(1, min(self.batch_size, _VALUES_IN_A_BATCH // math.prod(shape)))

    def predict(self, pixels: Pixels) -> NDArray[Any]:
        batch = self._feed(pixels)
        if self._signature:
            batch = batch.reshape(len(batch), *self._signature.shape_for(pixels.shape[1:]))
        failure = ModelError if self._has_answered else InputError
        try:
            parts = np.array_split(batch, math.ceil(len(batch) / self.part_size))
            answers = [self._reader.read(self._run(part), len(part)) for part in parts]
        except FeintError:
            raise
        except Unreadable as error:
            raise failure(f"{self.name} {error}") from error
        except Exception as error:
            advice = "" if self._has_answered else "; the shape may not fit it, so check --layout and --size"
            raise failure(
                f"{self.name} failed on {batch.dtype} images of shape {batch.shape} ({cause_of(error)}){advice}"
            ) from error
        self._has_answered = True
        return join_outputs(answers)

    @abstractmethod
    def _run(self, batch: NDArray[Any]) -> Any:
        """Whatever the model returns."""


def join_outputs(parts: list[NDArray[Any]]) -> NDArray[Any]:
    if len(parts) == 1:
        return parts[0]
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, parts)) else np.concatenate
    joined: NDArray[Any] = join(parts)
    return joined
