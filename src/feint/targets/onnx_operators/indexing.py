"""Operators that move, pick and make values."""

import math
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "edge": "replicate", "wrap": "circular"}


def last_axis_first(before: list[int], after: list[int]) -> list[int]:
    """Padding in the order that torch takes it."""
    return [side for sides in zip(reversed(before), reversed(after), strict=True) for side in sides]


def _reshape(x: Tensor, shape: list[int], allowzero: int = 0) -> Tensor:
    copied = [isinstance(side, int) and side == 0 and not allowzero for side in shape]
    return x.reshape([x.shape[axis] if copied[axis] else side for axis, side in enumerate(shape)])


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(-1, math.prod(x.shape[axis:]))


def _unsqueeze(x: Tensor, axes: list[int] | int) -> Tensor:
    axes = [axes] if isinstance(axes, int) else axes
    for axis in sorted(axis % (x.ndim + len(axes)) for axis in axes):
        x = x.unsqueeze(axis)
    return x


def _slice(
    x: Tensor, starts: list[int], ends: list[int], axes: list[int] | None = None, steps: list[int] | None = None
) -> Tensor:
    for axis, start, end, step in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(ends), strict=True):
        if step < 0:
            # Torch has no negative steps.
            x, start, end, step = x.flip(axis), -1 - start, -1 - end, -step
        x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
    return x


def _split(
    x: Tensor, split: list[int] | None = None, axis: int = 0, num_outputs: int | None = None, *, outputs: int
) -> tuple[Tensor, ...]:
    return tuple(x.split(split, axis) if split else x.chunk(outputs, axis))


def _split_to_sequence(x: Tensor, split: Any = None, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    return list(x.unbind(axis) if split is None and not keepdims else x.split(split or 1, axis))


def _gather(x: Tensor, indices: Tensor | int, axis: int = 0) -> Tensor:
    if not isinstance(indices, Tensor):
        return x.select(axis, indices)
    axis %= x.ndim
    picked = x.index_select(axis, (indices % x.shape[axis]).flatten())
    return picked.reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])


def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    if reduction not in ("none", "add"):
        raise NotImplementedError(f"the reduction {reduction}")
    return x.index_put(indices.unbind(-1), updates, accumulate=reduction == "add")


def _gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        raise NotImplementedError("batch_dims")
    return x[indices.unbind(-1)]


def _expand(x: Tensor, shape: list[int]) -> Tensor:
    x = x[(None,) * (len(shape) - x.ndim)]
    shape = [1] * (x.ndim - len(shape)) + shape
    return x.expand([wanted if side == 1 else side for side, wanted in zip(x.shape, shape, strict=True)])


def _pad(
    x: Tensor, pads: list[int], value: Any = None, axes: list[int] | None = None, mode: str = "constant"
) -> Tensor:
    before, after, half = [0] * x.ndim, [0] * x.ndim, len(pads) // 2
    for place, axis in enumerate(axes or range(half)):
        before[axis], after[axis] = pads[place], pads[half + place]
    if mode == "constant":
        if not isinstance(value, Tensor):
            return functional.pad(x, last_axis_first(before, after), value=value)
        # Reading the value out of its tensor would stop an export.
        inside = functional.pad(torch.ones_like(x, dtype=torch.bool), last_axis_first(before, after))
        return torch.where(inside, functional.pad(x, last_axis_first(before, after)), value)
    for axis in range(x.ndim):
        if before[axis] or after[axis]:
            places = torch.arange(x.shape[axis], dtype=torch.float32, device=x.device)[None]
            places = functional.pad(places, (before[axis], after[axis]), _PAD_MODES[mode])
            x = x.index_select(axis, places[0].long())
    return x


def _constant_of_shape(shape: list[int], value: NDArray[Any] | None = None, *, device: torch.device) -> Tensor:
    return torch.full(shape, 0.0 if value is None else value.item(), device=device)


def _depth_to_space(x: Tensor, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return functional.pixel_shuffle(x, blocksize)


def _space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    return (
        torch.unflatten(functional.pixel_unshuffle(x, blocksize), 1, (-1, blocksize**2)).transpose(1, 2).flatten(1, 2)
    )


def _top_k(x: Tensor, k: list[int] | int, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return tuple(x.topk(k if isinstance(k, int) else k[0], axis, bool(largest)))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Dropout": lambda x, ratio=None, training_mode=None, seed=None, is_test=1: x,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": lambda x, indices, axis=0: x.gather(axis, indices % x.shape[axis]),
    "GatherND": _gather_nd,
    "Identity": lambda x: x,
    "Pad": _pad,
    "Range": lambda starts, ends, steps, *, device: torch.arange(starts, ends, steps, device=device),
    "Reshape": _reshape,
    "ScatterND": _scatter_nd,
    "SequenceAt": lambda sequence, k: sequence[k],
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Squeeze": lambda x, axes=None: x.squeeze() if axes is None else x.squeeze(axes),
    "Tile": lambda x, repeats: x.repeat(repeats),
    "TopK": _top_k,
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Trilu": lambda x, k=None, upper=1: x.triu(k or 0) if upper else x.tril(k or 0),
    "Unsqueeze": _unsqueeze,
}
