"""Models behind one method: ONNX, torch, hubs, callables and HTTP."""

from feint.targets.base import ModelOptions, Target
from feint.targets.opening import open_surrogate, open_target

__all__ = ["ModelOptions", "Target", "open_surrogate", "open_target"]
