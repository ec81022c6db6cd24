"""Operators that work on each value, and reductions."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)


def torch_type(element_type: int) -> torch.dtype:
    """Every float is float32, in which gradients do not underflow and every device is quick."""
    if element_type in _FLOATS:
        return torch.float32
    return torch.from_numpy(np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(element_type))).dtype


def straight_through(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """A step function with the gradient of the identity. Its own is zero, which would only hide weaknesses."""
    return lambda x: function(x.detach()) + (x - x.detach())


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return x if min is None and max is None else x.clamp(min, max)


def _selu(x: Tensor, alpha: float = 1.6732632, gamma: float = 1.0507010) -> Tensor:
    return gamma * functional.elu(x, alpha)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def softmax(x: Tensor, axis: int | None = None, *, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)

    return softmax


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def over_axes(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        if axes in (None, []) and noop_with_empty_axes:
            return x
        return function(x, dim=list(range(x.ndim)) if axes in (None, []) else axes, keepdim=bool(keepdims))

    return over_axes


def _product(x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    product = reduce(lambda partial, axis: partial.prod(axis, keepdim=True), dim, x)
    return product if keepdim else product.squeeze(dim)


def _place_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def place(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return place


def _cumulative_sum(x: Tensor, axis: int, exclusive: int = 0, reverse: int = 0) -> Tensor:
    sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return sums - x if exclusive else sums


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x: function(x)


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda a, b: function(a, b)


_UNARY = "Abs Acos Asin Atan Cos Cosh Erf Exp IsNaN Log Neg Reciprocal Relu Sigmoid Sign Sin Sinh Sqrt Tan Tanh"
_BINARY = {
    "Equal": torch.eq,
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(torch, name.lower())) for name in _UNARY.split()},
    **{name: _binary(getattr(torch, name.lower())) for name in ("Add", "Sub", "Mul", "Pow")},
    **{name: _binary(getattr(torch, f"logical_{name.lower()}")) for name in ("And", "Or", "Xor")},
    **{name: _binary(function) for name, function in _BINARY.items()},
    **{name: straight_through(getattr(torch, name.lower())) for name in ("Ceil", "Floor", "Round")},
    "Div": _divide,
    "Mod": lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "Not": _unary(torch.logical_not),
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Sum": lambda *parts: reduce(torch.add, parts),
    "Mean": lambda *parts: reduce(torch.add, parts) / len(parts),
    "Where": lambda condition, a, b: torch.where(condition.bool(), a, b),
    "Cast": lambda x, to, saturate=1: x.to(torch_type(to)),
    "CastLike": lambda x, like, saturate=1: x.to(like.dtype),
    "Clip": _clip,
    "Celu": lambda x, alpha=1.0: functional.celu(x, alpha),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": _unary(functional.hardswish),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Mish": _unary(functional.mish),
    "PRelu": lambda x, slope: torch.where(x < 0, slope * x, x),
    "Selu": _selu,
    "Softplus": _unary(functional.softplus),
    "Softsign": _unary(functional.softsign),
    "Swish": lambda x, alpha=1.0: x * torch.sigmoid(alpha * x),
    "ThresholdedRelu": lambda x, alpha=1.0: functional.threshold(x, alpha, 0),
    "Softmax": _softmax(torch.softmax),
    "LogSoftmax": _softmax(torch.log_softmax),
    "ReduceL1": _reduction(lambda x, **over: x.abs().sum(**over)),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceLogSum": _reduction(lambda x, **over: x.sum(**over).log()),
    "ReduceLogSumExp": _reduction(torch.logsumexp),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceProd": _reduction(_product),
    "ReduceSum": _reduction(torch.sum),
    "ReduceSumSquare": _reduction(lambda x, **over: x.square().sum(**over)),
    "ArgMax": _place_of(torch.argmax),
    "ArgMin": _place_of(torch.argmin),
    "CumSum": _cumulative_sum,
}
