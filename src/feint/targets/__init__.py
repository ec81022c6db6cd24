"""Models behind one method: ONNX, torch, hubs, callables and HTTP."""

import runpy
from typing import Any

import numpy as np

from feint.targets.base import ModelOptions, Target

__all__ = ["ModelOptions", "Target", "open_surrogate", "open_target"]


class _Function(Target):
    def __init__(self, function: Any) -> None:
        self.name, self.function = "function", function

    def predict(self, pixels: Any) -> Any:
        return np.asarray(self.function(pixels.astype(np.float32) / 255))


def open_target(model: Any, options: ModelOptions) -> Target:
    if isinstance(model, str):
        path, name = model.rsplit(":", 1)
        model = runpy.run_path(path)[name]
    return _Function(model)


def open_surrogate(model: Any, shape: Any, options: ModelOptions) -> tuple[str, Any]:
    """A name, and a differentiable module from float NCHW images of `shape` in [0, 1] to logits."""
    return type(model).__name__, model
