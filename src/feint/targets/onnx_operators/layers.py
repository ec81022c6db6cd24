"""The layers of networks: convolutions, products, pooling, normalisation and resizing."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from feint.targets.onnx_operators.indexing import last_axis_first

_Sides = list[int] | None
_SMALLEST_PATCH = 4


def _padding(
    x: Tensor, kernel: Sequence[int], strides: _Sides, dilations: _Sides, pads: _Sides, auto_pad: str
) -> tuple[list[int], list[int]]:
    """Before and after each spatial axis."""
    axes = len(kernel)
    if not auto_pad.startswith("SAME"):
        return (pads[:axes], pads[axes:]) if pads else ([0] * axes, [0] * axes)
    totals = [
        max(0, (-(-int(side) // stride) - 1) * stride + (int(width) - 1) * dilation + 1 - int(side))
        for side, width, stride, dilation in zip(
            x.shape[2:], kernel, strides or [1] * axes, dilations or [1] * axes, strict=True
        )
    ]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: _Sides = None,
    group: int = 1,
    kernel_shape: _Sides = None,
    pads: _Sides = None,
    strides: _Sides = None,
) -> Tensor:
    before, after = _padding(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    if before != after:
        x, before = functional.pad(x, last_axis_first(before, after)), [0] * len(before)
    plain = before == [0, 0] and group == 1 and dilations in (None, [1, 1])
    if plain and strides and strides == list(weight.shape[2:]) and min(strides) >= _SMALLEST_PATCH:
        return _embed_patches(x, weight, bias, *strides)
    convolve: Callable[..., Tensor] = getattr(functional, f"conv{len(before)}d")
    return convolve(x, weight, bias, strides or 1, before, dilations or 1, group)


def _embed_patches(x: Tensor, weight: Tensor, bias: Tensor | None, height: int, width: int) -> Tensor:
    """As a matrix product, whose gradient on a CPU is several times quicker than that of the convolution."""
    rows, columns = x.shape[2] // height, x.shape[3] // width
    patches = x[:, :, : rows * height, : columns * width].reshape(-1, x.shape[1], rows, height, columns, width)
    embedded = functional.linear(patches.permute(0, 2, 4, 1, 3, 5).flatten(3), weight.flatten(1), bias)
    return embedded.permute(0, 3, 1, 2)


def _transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    auto_pad: str = "NOTSET",
    dilations: _Sides = None,
    group: int = 1,
    kernel_shape: _Sides = None,
    output_padding: _Sides = None,
    pads: _Sides = None,
    strides: _Sides = None,
) -> Tensor:
    if auto_pad.startswith("SAME"):
        raise NotImplementedError(f"auto_pad {auto_pad}")
    before, after = _padding(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    convolve = getattr(functional, f"conv_transpose{len(before)}d")
    whole = convolve(x, weight, bias, strides or 1, 0, output_padding or 0, group, dilations or 1)
    return functional.pad(whole, [-side for side in last_axis_first(before, after)])


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, beta=beta, alpha=alpha)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    is_causal: int = 0,
    q_num_heads: int | None = None,
    kv_num_heads: int | None = None,
    scale: float | None = None,
    softcap: float = 0,
    qk_matmul_output_mode: int = 0,
) -> Tensor:
    if softcap:
        raise NotImplementedError("softcap")
    if joined := query.ndim == 3:
        heads = ((query, q_num_heads), (key, kv_num_heads), (value, kv_num_heads))
        query, key, value = (x.unflatten(2, (count, -1)).transpose(1, 2) for x, count in heads)
    mixed = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=bool(is_causal), scale=scale)
    return mixed.transpose(1, 2).flatten(2) if joined else mixed


def _torch_pads_so(before: list[int], after: list[int], kernel: list[int]) -> bool:
    return before == after and all(2 * side <= width for side, width in zip(before, kernel, strict=True))


def _max_pool(
    x: Tensor,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: _Sides = None,
    pads: _Sides = None,
    storage_order: int = 0,
    strides: _Sides = None,
) -> Tensor:
    before, after = _padding(x, kernel_shape, strides, dilations, pads, auto_pad)
    if not _torch_pads_so(before, after, kernel_shape):
        x, before = functional.pad(x, last_axis_first(before, after), value=-torch.inf), [0] * len(before)
    pool: Callable[..., Tensor] = getattr(functional, f"max_pool{len(before)}d")
    return pool(x, kernel_shape, strides or 1, before, dilations or 1, ceil_mode=bool(ceil_mode))


def average_pool(
    x: Tensor,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: _Sides = None,
    pads: _Sides = None,
    strides: _Sides = None,
) -> Tensor:
    if set(dilations or ()) - {1}:
        raise NotImplementedError("dilations")
    before, after = _padding(x, kernel_shape, strides, None, pads, auto_pad)
    pool: Callable[..., Tensor] = getattr(functional, f"avg_pool{len(before)}d")
    if _torch_pads_so(before, after, kernel_shape):
        return pool(x, kernel_shape, strides or 1, before, bool(ceil_mode), bool(count_include_pad))

    def padded_mean(values: Tensor) -> Tensor:
        padded = functional.pad(values, last_axis_first(before, after))
        return pool(padded, kernel_shape, strides or 1, 0, bool(ceil_mode))

    return padded_mean(x) if count_include_pad else padded_mean(x) / padded_mean(torch.ones_like(x[:1, :1]))


def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(list(range(2, x.ndim)), keepdim=True)


def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    is_test: int = 1,
) -> Tensor:
    if training_mode:
        raise NotImplementedError("training mode, in which images affect each other")
    return functional.batch_norm(x, mean, variance, scale, bias, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    shape = [int(side) for side in x.shape[axis:]]
    return functional.layer_norm(x, shape, scale.expand(shape), None if bias is None else bias.expand(shape), epsilon)


def _rms_norm(x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return scale * x * (x.square().mean(list(range(axis % x.ndim, x.ndim)), keepdim=True) + epsilon).rsqrt()


def _group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    # Before opset 21, there was one scale and one bias for each group.
    scale, bias = (values.repeat_interleave(x.shape[1] // len(values)) for values in (scale, bias))
    return functional.group_norm(x, num_groups, scale, bias, epsilon)


def _resize(
    x: Tensor,
    roi: list[float] | None = None,
    scales: list[float] | None = None,
    sizes: _Sides = None,
    antialias: int = 0,
    axes: _Sides = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    *,
    opset: int,
) -> Tensor:
    if opset < 11:
        scales, coordinate_transformation_mode, nearest_mode = scales or roi, "asymmetric", "floor"
    if keep_aspect_ratio_policy != "stretch":
        raise NotImplementedError(f"keep_aspect_ratio_policy {keep_aspect_ratio_policy}")
    changes: dict[int, tuple[int, float]] = {}
    for axis, given in zip(axes or range(x.ndim), sizes or scales or (), strict=True):
        if axis % x.ndim:
            side = int(x.shape[axis])
            size, scale = (int(given), int(given) / side) if sizes else (math.floor(side * given), given)
            changes |= {axis % x.ndim: (size, scale)} if scale != 1 else {}
    if changes and (mode == "cubic" or (antialias and mode == "linear")):
        first, last = min(2, *changes), min(2, *changes) + 1
        sides = [changes.get(axis, (x.shape[axis],))[0] for axis in (first, last)]
        corners = coordinate_transformation_mode == "align_corners"
        planes = x.movedim((first, last), (2, 3))
        resized = functional.interpolate(planes, sides, None, f"bi{mode}", corners, antialias=bool(antialias))
        return resized.movedim((2, 3), (first, last))
    for axis, (size, scale) in changes.items():
        places = _source_places(int(x.shape[axis]), size, scale, coordinate_transformation_mode).to(x.device)
        if mode == "nearest":
            x = x.index_select(axis, _NEAREST[nearest_mode](places).long())
        else:
            below, above = (x.index_select(axis, whole.long()) for whole in (places.floor(), places.ceil()))
            x = below + (above - below) * (places - places.floor()).reshape(-1, *[1] * (x.ndim - axis - 1))
    return x


def _source_places(side: int, size: int, scale: float, transformation: str) -> Tensor:
    """Where along an axis of length `side` each of the `size` new values is read."""
    places = torch.arange(size, dtype=torch.float32)
    if transformation in ("half_pixel", "pytorch_half_pixel"):
        places = (places + 0.5) / scale - 0.5 if size > 1 or transformation == "half_pixel" else places
    elif transformation == "align_corners":
        places = places * (side - 1) / max(1, size - 1)
    elif transformation in ("asymmetric", "tf_half_pixel_for_nn"):
        places = (places + (0 if transformation == "asymmetric" else 0.5)) / scale
    else:
        raise NotImplementedError(f"coordinate_transformation_mode {transformation}")
    return places.clamp(0, side - 1)


_NEAREST: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda places: (places - 0.5).ceil(),
    "round_prefer_ceil": lambda places: (places + 0.5).floor(),
}

OPERATORS: dict[str, Callable[..., Any]] = {
    "Attention": _attention,
    "AveragePool": average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": convolution,
    "ConvTranspose": _transposed_convolution,
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "Gemm": gemm,
    "GlobalAveragePool": global_average_pool,
    "GlobalMaxPool": lambda x: x.amax(list(range(2, x.ndim)), keepdim=True),
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda x, scale, bias, epsilon=1e-5: _group_norm(x, scale, bias, len(scale), epsilon),
    "LayerNormalization": _layer_norm,
    "LpNormalization": lambda x, axis=-1, p=2: functional.normalize(x, p, axis),
    "LRN": lambda x, size, alpha=1e-4, beta=0.75, bias=1.0: functional.local_response_norm(x, size, alpha, beta, bias),
    "MatMul": lambda a, b: a @ b,
    "MaxPool": _max_pool,
    "Resize": _resize,
    "RMSNormalization": _rms_norm,
    "Upsample": lambda x, scales, mode="nearest": _resize(x, scales=scales, mode=mode, opset=9),
}
