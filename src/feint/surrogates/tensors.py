"""Between 8-bit arrays and the float tensors that networks take."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from feint.store import Arrays
from feint.threat import WHITE, Floats, Pixels

# Values in a batch: a CPU is quickest while the activations stay in its cache.
_BATCH_VALUES = {"cpu": 2**17}
_ACCELERATOR_BATCH_VALUES = 2**23


def to_tensor(pixels: Pixels | Tensor, device: torch.device) -> Tensor:
    """Float images in [0, 1], channels last."""
    batch = pixels if isinstance(pixels, Tensor) else torch.tensor(pixels)
    return batch.to(device, torch.float32, memory_format=torch.channels_last) / WHITE


def to_levels(points: Tensor) -> Floats:
    return (points.detach() * WHITE).contiguous().cpu().numpy()


def to_pixels(points: Tensor) -> Pixels:
    return np.rint(to_levels(points.clamp(0, 1))).astype(np.uint8)


def over_peak(batch: Tensor) -> Tensor:
    """Each image scaled so that its largest value has a size of 1."""
    return batch / batch.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)


def batch_size(shape: Sequence[int], device: torch.device) -> int:
    return max(4, _BATCH_VALUES.get(device.type, _ACCELERATOR_BATCH_VALUES) // math.prod(shape))


def weights_of(module: nn.Module, prefix: str = "") -> Arrays:
    return {prefix + key: value.cpu().numpy() for key, value in module.state_dict().items()}


def load_weights(module: nn.Module, arrays: Mapping[str, NDArray[Any]], prefix: str = "") -> None:
    module.load_state_dict({key: torch.from_numpy(arrays[prefix + key]) for key in module.state_dict()})


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed torch from `rng` and turn gradients on, and give the caller's own state back afterwards."""
    # Asking for the state of a GPU would start CUDA, which may fail, for an audit that is not using it.
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(gpus, device_type="cuda"), torch.inference_mode(False), torch.enable_grad():
        torch.manual_seed(rng.integers(2**62))
        yield
