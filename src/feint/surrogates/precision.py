"""bfloat16 for training and steering, on hardware that has it. The audited model never runs in it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


def has_bfloat16(device: torch.device) -> bool:
    """Where it is emulated, it is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def in_mixed_precision(network: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    if not has_bfloat16(device := inputs[0].device):
        return network(*inputs)
    with torch.autocast(device.type, torch.bfloat16):
        return network(*inputs).float()


class MixedPrecision(nn.Module):
    """A view of `network` that shares its weights."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return in_mixed_precision(self.network, images)
