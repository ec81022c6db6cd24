"""`--device` turned into a torch device."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from feint.errors import InputError

if TYPE_CHECKING:
    import torch


def check_device(device: str) -> None:
    """Refuse a misspelt device without importing torch."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:(0|[1-9]\d?))?", device):
        raise InputError(f"--device is auto, cpu, cuda, cuda:N or mps, not {device!r}")


def pick_device(device: str) -> torch.device:
    """`auto` is the current CUDA device if torch can compute on it, else the CPU."""
    check_device(device)
    import torch

    if device == "auto":
        device = "cpu" if cuda_fault(None) else "cuda"
    picked = torch.device(device)
    if picked.type == "cuda" and (fault := cuda_fault(picked.index)):
        raise InputError(f"--device {device} is not available: {fault}")
    if picked.type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps is not available: torch sees no Apple GPU")
    return picked


def cuda_fault(number: int | None) -> str | None:
    """Why torch cannot compute on this GPU, or on the current one. None if it can.

    `device_count` also counts GPUs whose driver is too old to start, and `is_available` those that this build of torch
    has no kernels for.
    """
    import torch

    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return "CUDA does not start; is the driver too old?" if torch.cuda.device_count() else "torch sees no GPU"
        if (number or 0) >= (count := torch.cuda.device_count()):
            return f"torch sees {count} CUDA devices"
        try:
            torch.ones(1, device="cuda" if number is None else f"cuda:{number}").add(1).item()
        except (RuntimeError, AssertionError) as error:
            return f"torch cannot compute on it ({str(error).strip().splitlines()[0]})"
    return None


@contextmanager
def full_precision() -> Iterator[None]:
    """cuDNN rounds convolutions to TF32 unless told not to, which changes answers near a boundary."""
    from torch.backends import cudnn

    # torch has an older switch and a newer one, and refuses to read the older unless they agree.
    layers: list[Any] = [cudnn.conv, cudnn.rnn]  # type: ignore[attr-defined]
    before = [layer.fp32_precision for layer in layers]
    cudnn.allow_tf32 = False
    for layer in layers:
        layer.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = "tf32" in before
        for layer, precision in zip(layers, before, strict=True):
            layer.fp32_precision = precision
