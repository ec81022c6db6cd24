"""Servers that take a batch as one tensor, and what their metadata says about it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import DTypeLike, NDArray

from feint.errors import InputError
from feint.images import Shape
from feint.targets.feed import Feed
from feint.targets.http.served import Served
from feint.targets.signature import Signature, fixed_batch
from feint.threat import WHITE, Pixels

LARGEST_BATCH = 64
BODY_BYTES = 8 * 2**20
"""Batches are cut to about this, so that each is answered well within a server's time-out."""


@dataclass(frozen=True)
class DeclaredInput:
    """`shape` has -1 where it is free, and is empty where it is unknown. A `dtype` of bytes means image files."""

    name: str = "input-0"
    dtype: DTypeLike = np.float32
    shape: tuple[int, ...] = ()

    @property
    def takes_files(self) -> bool:
        return np.dtype(self.dtype).kind == "S"

    @property
    def batched(self) -> bool:
        """False for a shape such as [3, 224, 224] or [784], which can only be that of one image."""
        return not (len(self.shape) in (1, 3) and self.shape[0] > 1)


class TensorServer(Served):
    batch_size = LARGEST_BATCH
    _bytes_per_value = 12
    _signature: Signature | None = None

    def _declare(self, declared: DeclaredInput) -> None:
        self._declared = declared
        shape = declared.shape if declared.batched else (1, *declared.shape)
        if shape and shape[0] > 1:
            raise fixed_batch(self.name, shape[0])
        if shape and shape[0] == 1:
            self.batch_size = 1
        if len(shape) > 1 and not declared.takes_files:
            dims = tuple(None if size < 0 else size for size in shape)
            self._signature = Signature.read(self.name, dims, self._options.layout)
            self.fit = self._signature.fit()
        whole = np.dtype(declared.dtype).kind != "f"
        feed = Feed(self._signature.layout if self._signature else "nchw", WHITE if whole else 1, dtype=declared.dtype)
        self._feed = feed.overridden_by(self._options)
        self._feed.check_type(self.name)

    def prepare(self, shape: Shape) -> None:
        self._feed.check(shape[0])
        # MLServer answers 200 to a tensor of the wrong shape, so the refusal has to come from here.
        if self._signature:
            self._signature.shape_for(shape)
        self.batch_size = max(1, min(self.batch_size, BODY_BYTES // (math.prod(shape) * self._bytes_per_value)))

    def _tensor(self, pixels: Pixels) -> NDArray[Any]:
        batch = self._feed(pixels)
        return batch.reshape(len(batch), *self._signature.shape_for(pixels.shape[1:])) if self._signature else batch


def to_json(content: Any) -> bytes:
    return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def only_input(name: str, inputs: list[Any]) -> Any:
    if len(inputs) > 1:
        raise InputError(f"{name} has {len(inputs)} inputs, but a classifier for feint takes images alone")
    return inputs[0]
