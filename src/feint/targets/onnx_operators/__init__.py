"""ONNX's operators in torch.

Each is a function whose parameters have the names of ONNX's inputs and attributes. So one function serves every opset,
whether `axes` is an attribute or an input, and an attribute that it does not know is refused instead of ignored.
"""

from collections.abc import Callable
from typing import Any

from feint.targets.onnx_operators import arithmetic, indexing, layers, quantised, scikit_learn
from feint.targets.onnx_operators.sizes import ON_SIZES as ON_SIZES

OPERATORS: dict[str, Callable[..., Any]] = {
    **arithmetic.OPERATORS,
    **indexing.OPERATORS,
    **layers.OPERATORS,
    **quantised.OPERATORS,
    **scikit_learn.OPERATORS,
}
PLAIN_PARAMETERS = frozenset(
    ("axes", "axis", "ends", "k", "pads", "repeats", "roi", "scales", "shape", "sizes", "split", "starts", "steps")
)
"""These are given as Python numbers and lists. Every other input is a tensor."""
