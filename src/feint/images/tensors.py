"""Accepting torch tensors without importing torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: Any) -> bool:
    return hasattr(value, "detach") and hasattr(value, "cpu")


def as_numpy(value: Any) -> NDArray[Any]:
    """An array from an array, a tensor on any device, or a list of them."""
    if is_tensor(value):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        return np.asarray(value.float() if value.is_floating_point() and value.element_size() < 4 else value)
    if isinstance(value, list | tuple) and value and is_tensor(value[0]):
        value = [as_numpy(item) for item in value]
    array: NDArray[Any] = np.asanyarray(value)
    return array
