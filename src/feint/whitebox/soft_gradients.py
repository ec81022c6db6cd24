"""ReLUs that answer as ever, but pass a gradient while they are nearly on.

Adversarial training often leaves units switched off all over the bound's inside, so that exact gradients miss what lies
behind them. AutoAttack finds those examples with thousands of random queries; this finds them in tens of steps.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from feint.targets.onnx_operators.arithmetic import straight_through

_FIRST_WIDTH, _LEAST_WIDTH = 0.5, 0.01


class _SoftRelu(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(features: Tensor, width: float) -> Tensor:
        return features.relu()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.width = inputs[1]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (features,) = context.saved_tensors
        typical = features.abs().mean(list(range(1, features.ndim)), keepdim=True)
        return (features / (typical * context.width + 1e-30)).sigmoid_().mul_(gradient), None


class SoftGradients(TorchFunctionMode):
    """Inside, a ReLU's gradient is a sigmoid whose `width` is a share of its layer's typical input.

    Rounding, as in a defence that reduces the bit depth, has the gradient of the identity.
    """

    def __init__(self, width: float) -> None:
        super().__init__()
        self._width = width

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, given: Sequence[Any] = (), named: dict[str, Any] | None = None
    ) -> Any:
        name, named = getattr(function, "__name__", "").removesuffix(".default"), named or {}
        if name in ("ceil", "floor", "round") and given:
            return straight_through(lambda values: function(values, *given[1:], **named))(given[0])
        if name not in ("relu", "relu_") or not given:
            return function(*given, **named)
        if name == "relu_" or named.get("inplace"):
            return given[0].copy_(_SoftRelu.apply(given[0].clone(), self._width))
        return _SoftRelu.apply(given[0], self._width)


def softened_at(progress: float) -> AbstractContextManager[Any]:
    """Soft gradients for a descent that is this share of the way through. They sharpen to the exact ones."""
    width = _FIRST_WIDTH * (1 - progress) ** 4
    return SoftGradients(width) if width > _LEAST_WIDTH else nullcontext()
