"""`--device` turned into a torch device."""

import re
from typing import TYPE_CHECKING

from feint.errors import InputError

if TYPE_CHECKING:
    import torch


def check_device(device: str) -> None:
    """Refuse a misspelt device without importing torch."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?", device):
        raise InputError(f"--device is auto, cpu, cuda, cuda:N or mps, not {device!r}")


def pick_device(device: str) -> "torch.device":
    """`auto` is the current CUDA device if there is one, else the CPU."""
    check_device(device)
    import torch

    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    picked = torch.device(device)
    if picked.type == "cuda" and (picked.index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"--device {device} is not available: torch sees {count} CUDA devices")
    if picked.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps is not available: torch sees no Apple GPU")
    return picked
