"""The operators of ai.onnx.ml that have gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_POST_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": lambda scores: scores.softmax(1),
    "LOGISTIC": torch.sigmoid,
}


def _linear_classifier(
    x: Tensor, coefficients: Tensor, intercepts: Tensor, post_transform: str = "NONE", **naming: Any
) -> tuple[Tensor, Tensor]:
    scores = functional.linear(x, coefficients.reshape(len(intercepts), -1), intercepts)
    if len(intercepts) == 1:
        scores = torch.cat([-scores, scores], 1)
    return scores.argmax(1), _POST_TRANSFORMS[post_transform](scores)


def _normalise(x: Tensor, norm: str = "MAX") -> Tensor:
    return x / x.amax(1, keepdim=True) if norm == "MAX" else functional.normalize(x, int(norm[1]))


OPERATORS: dict[str, Callable[..., Any]] = {
    "ArrayFeatureExtractor": lambda x, indices: x[..., indices.flatten()],
    "LinearClassifier": _linear_classifier,
    "Normalizer": _normalise,
    "Scaler": lambda x, offset, scale: (x - offset) * scale,
}
TENSOR_ATTRIBUTES = {"LinearClassifier": ("coefficients", "intercepts"), "Scaler": ("offset", "scale")}
"""Weights that these operators keep in attributes, in the order that their functions take them."""
