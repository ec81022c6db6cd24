"""Quantised operators. Whole numbers are held in floats, and gradients pass straight through the rounding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from feint.targets.onnx_operators.arithmetic import straight_through, torch_type
from feint.targets.onnx_operators.layers import average_pool, convolution, gemm, global_average_pool

_round = straight_through(torch.round)


def _along(values: Tensor | None, x: Tensor, axis: int, block_size: int = 0) -> Tensor | int:
    """A scale or a zero point, shaped to broadcast over `x`."""
    if values is None:
        return 0
    if block_size:
        return values.float().repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    if values.ndim == 1 and len(values) > 1:
        return values.float().reshape(-1, *[1] * (x.ndim - axis % x.ndim - 1))
    return values.float()


def _quantise(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    limits = torch.iinfo(zero.dtype if zero is not None else torch_type(output_dtype) if output_dtype else torch.uint8)
    levels = _round(x / _along(scale, x, axis, block_size)) + _along(zero, x, axis, block_size)
    return levels.clamp(limits.min, limits.max)


def _dequantise(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 1, block_size: int = 0) -> Tensor:
    return (x.float() - _along(zero, x, axis, block_size)) * _along(scale, x, axis, block_size)


def _quantise_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1)
    zero = (-low / scale).round()
    return (_round(x / scale) + zero).clamp(0, 255), scale, zero


def _conv_integer(
    x: Tensor, weight: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None, **layout: Any
) -> Tensor:
    return convolution(x.float() - _along(x_zero, x, 1), weight.float() - _along(weight_zero, weight, 0), **layout)


def _matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return (a.float() - _along(a_zero, a, -2)) @ (b.float() - _along(b_zero, b, -1))


def _linear_conv(*given: Tensor, **layout: Any) -> Tensor:
    x, weight = _dequantise(*given[:3]), _dequantise(*given[3:6], axis=0)  # type: ignore[arg-type, misc]
    bias = given[8].float() * given[1] * given[4] if len(given) > 8 else None
    return _quantise(convolution(x, weight, bias, **layout), given[6], given[7])


def _linear_gemm(*given: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Tensor:
    a, b = _dequantise(given[0], given[1], given[2]), _dequantise(given[3], given[4], given[5], 0 if transB else 1)
    bias = given[6].float() * given[1] * given[4] if len(given) > 6 and given[6] is not None else None
    product = gemm(a, b, bias, alpha, alpha, transA, transB)
    return _quantise(product, *given[7:]) if len(given) > 7 else product


def _between(function: Callable[..., Tensor], axis: int = 1) -> Callable[..., Tensor]:
    """`function` on inputs that come with a scale and a zero point each. The last two are those of the output."""

    def quantised(*given: Any, channels_last: int = 0, opset: int | None = None, **attributes: Any) -> Tensor:
        if channels_last:
            raise NotImplementedError("channels_last")
        inputs = (_dequantise(given[at], given[at + 1], given[at + 2], axis) for at in range(0, len(given) - 2, 3))
        return _quantise(function(*inputs, **attributes), given[-2], given[-1])

    return quantised


def _linear_concat(scale: Tensor, zero: Tensor, *given: Tensor, axis: int) -> Tensor:
    return _between(lambda *parts: torch.cat(parts, axis))(*given, scale, zero)


OPERATORS: dict[str, Callable[..., Any]] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantise,
    "DynamicQuantizeLinear": _quantise_dynamically,
    "MatMulInteger": _matmul_integer,
    "QGemm": _linear_gemm,
    "QLinearAdd": _between(torch.add),
    "QLinearAveragePool": _between(average_pool),
    "QLinearConcat": _linear_concat,
    "QLinearConv": _linear_conv,
    "QLinearGlobalAveragePool": _between(global_average_pool),
    "QLinearLeakyRelu": _between(lambda x, alpha=0.01: functional.leaky_relu(x, alpha)),
    "QLinearMatMul": _between(torch.matmul, axis=-1),
    "QLinearMul": _between(torch.mul),
    "QLinearSigmoid": _between(torch.sigmoid),
    "QLinearSoftmax": _between(lambda x, axis=-1: x.softmax(axis)),
    "QuantizeLinear": _quantise,
}
