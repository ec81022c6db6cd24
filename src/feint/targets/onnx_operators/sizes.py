"""Arithmetic on shapes, in NumPy arrays of Python objects.

The objects are whatever `Tensor.shape` holds. So a GPU is never waited for, and an export keeps its batch symbolic.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto
from torch import Tensor

Sizes = NDArray[np.object_]


def as_sizes(value: Any) -> Sizes:
    if isinstance(value, np.ndarray):
        return value.astype(object, copy=False)
    # Filled in, since NumPy would ask a symbolic size for its value.
    items = value if isinstance(value, Sequence) else [value]
    sizes = np.empty(len(items), object)
    for place, size in enumerate(items):
        sizes[place] = size
    return sizes if items is value else sizes.reshape(())


def shape_of(data: Tensor | Sizes, start: int = 0, end: int | None = None) -> Sizes:
    return as_sizes(tuple(data.shape)[start:end])


def _slice(
    data: Sizes, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Sizes:
    index = [slice(None)] * data.ndim
    for axis, *span in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        index[axis] = slice(*span)
    return data[tuple(index)]


def _cast(data: Sizes, to: int, saturate: int = 1) -> Sizes | None:
    return data if to in (TensorProto.INT32, TensorProto.INT64) else None


def _constant_of_shape(shape: list[int], value: NDArray[Any] | None = None) -> Sizes | None:
    is_sizes = value is not None and value.dtype.kind == "i" and len(shape) == 1 and isinstance(shape[0], int)
    return np.full(shape, value, object) if is_sizes else None


def _divide(a: Any, b: Any) -> Any:
    """ONNX rounds towards zero."""
    return -(-a // b) if isinstance(a, int) and a < 0 else a // b


def _each(function: Callable[..., Any], inputs: int = 2) -> Callable[..., Any]:
    elementwise = np.frompyfunc(function, inputs, 1)
    return lambda *given: elementwise(*given)


ON_SIZES: dict[str, Callable[..., Any]] = {
    "Add": _each(operator.add),
    "Sub": _each(operator.sub),
    "Mul": _each(operator.mul),
    "Div": _each(_divide),
    "Neg": _each(operator.neg, 1),
    "Mod": lambda a, b, fmod=0: None if fmod else _each(operator.mod)(a, b),
    "Equal": _each(lambda a, b: bool(a == b)),
    "Where": _each(lambda condition, a, b: a if condition else b, 3),
    "Cast": _cast,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "ConstantOfShape": _constant_of_shape,
    "Gather": lambda data, indices, axis=0: data.take(indices.astype(np.int64), axis),
    "Identity": lambda data: data,
    "Reshape": lambda data, shape, allowzero=0: None if 0 in shape else data.reshape(shape),
    "Slice": _slice,
    "Squeeze": lambda data, axes=None: data.squeeze(axes and tuple(axes)),
    "Transpose": lambda data, perm=None: data.transpose(perm),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, tuple(np.ravel(axes))),
}
"""Tried first when no input is a tensor. None leaves the work to torch."""
