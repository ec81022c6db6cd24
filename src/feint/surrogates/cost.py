"""What a network costs to run. Plans go by this, and never by the clock."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_PRODUCTS: dict[str, Callable[[Sequence[Tensor]], int]] = {
    **dict.fromkeys(("conv2d", "convolution", "linear"), lambda given: given[1][0].numel()),
    **dict.fromkeys(("matmul", "__matmul__", "mm", "bmm"), lambda given: given[0].shape[-1]),
    "addmm": lambda given: given[1].shape[-1],
}
"""How many multiplications go into each value of an operator's output."""


class _Counter(TorchFunctionMode):
    def __init__(self, per_value: int) -> None:
        super().__init__()
        self.total, self._per_value = 0, per_value

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, given: Sequence[Any] = (), named: dict[str, Any] | None = None
    ) -> Any:
        output = function(*given, **named or {})
        if len(given) > 1 and (products := _PRODUCTS.get(getattr(function, "__name__", "").partition(".")[0])):
            self.total += output.numel() * (products(given) + self._per_value)
        return output


def multiplications(
    network: nn.Module, shape: tuple[int, ...], device: torch.device, *others: Tensor, per_value: int = 0
) -> float:
    """For one image, with `per_value` more for each activation."""
    with torch.no_grad(), _Counter(per_value) as counter:
        network(torch.zeros((1, *shape), device=device), *others)
    # TorchScript shows no operators, and is taken to cost as much as ResNet-18.
    return float(counter.total or (12_000 + 16 * per_value) * math.prod(shape))
