"""An ONNX graph run node by node in torch, with its weights as parameters."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import numpy_helper
from torch import Tensor, nn

from feint.targets.failures import cause_of
from feint.targets.onnx_operators import ON_SIZES, OPERATORS, PLAIN_PARAMETERS
from feint.targets.onnx_operators.scikit_learn import TENSOR_ATTRIBUTES
from feint.targets.onnx_operators.sizes import as_sizes, shape_of

_MOST_SIZES = 32
"""A longer constant of whole numbers is data, not a shape."""
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "LinearClassifier")
_LEARNT_INPUTS = {
    **dict.fromkeys((*_LAYERS, "Add", "Mul", "Concat", "Expand", "Gather", "PRelu", "Reshape"), slice(None)),
    **dict.fromkeys(("Squeeze", "Transpose", "Unsqueeze"), slice(1)),
    **dict.fromkeys((f"{kind}Normalization" for kind in ("Batch", "Group", "Instance", "Layer", "RMS")), slice(1, 3)),
}


class Unconvertible(Exception):
    """Continues a sentence that starts with the model's name."""


@dataclass
class _Node:
    name: str
    operator: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    plain: list[bool] = field(default_factory=list)
    """For each input, whether it is given as Python numbers."""
    wants_device: bool = False
    last_to_read: list[str] = field(default_factory=list)

    def reads(self) -> Iterator[str]:
        yield from filter(None, self.inputs)
        for nodes, outputs in self.attributes.values() if self.operator == "If" else ():
            yield from (*outputs, *(name for node in nodes for name in node.reads()))


class OnnxModule(nn.Module):
    """Computes the graph's tensor `output`, as one float32 row for each image.

    What a layer learnt is a parameter. Preprocessing, running statistics and other constants are buffers.
    """

    def __init__(self, model: onnx.ModelProto, images: str, output: str) -> None:
        super().__init__()
        self._images, self._output = images, output
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
        constants: dict[str, NDArray[Any]] = {}
        nodes = _read(model.graph, constants)
        _fuse_gelu(nodes, constants)
        nodes = _needed_for(output, nodes)
        _bind(nodes, opset)
        literals = {node.output[0] for node in model.graph.node if node.op_type == "Constant"}
        learnt = _learnt(nodes, images, constants.keys() - literals, constants)
        self._nodes = _fold(nodes, constants, learnt)
        self._numbers: dict[str, NDArray[Any]] = {}
        self._tensors: dict[str, str] = {}
        for name in dict.fromkeys(name for node in self._nodes for name in node.reads() if name in constants):
            self._hold(name, _as_value(constants[name]), learnt=name in learnt)
        read_later = {output}
        for node in reversed(self._nodes):
            node.last_to_read = list(set(node.inputs) - read_later - {""})
            read_later.update(node.reads())
        self._plain = {
            name: constants[name].tolist()
            for node in self._nodes
            for name, plain in zip(node.inputs, node.plain, strict=False)
            if plain and name in constants
        }

    def _hold(self, name: str, value: Any, *, learnt: bool) -> None:
        if not isinstance(value, Tensor):
            self._numbers[name] = value
            return
        self._tensors[name] = held = f"tensor_{len(self._tensors)}"
        if learnt and value.is_floating_point():
            self.register_parameter(held, nn.Parameter(value))
        else:
            self.register_buffer(held, value)

    def learnt(self) -> dict[str, Tensor]:
        """The parameters, by their names in the graph."""
        parameters = dict(self.named_parameters())
        return {name: parameters[held] for name, held in self._tensors.items() if held in parameters}

    def forward(self, images: Tensor) -> Tensor:
        values: dict[str, Any] = self._numbers | {name: getattr(self, held) for name, held in self._tensors.items()}
        values |= {"": None, self._images: images.float()}
        self._run(self._nodes, values, images.device)
        scores: Tensor = values[self._output].reshape(images.shape[0], -1)
        return scores

    def _run(self, nodes: list[_Node], values: dict[str, Any], device: torch.device) -> None:
        results: Sequence[Any]
        for node in nodes:
            if node.operator == "If":
                branch, names = node.attributes["then_branch" if values[node.inputs[0]].item() else "else_branch"]
                self._run(branch, values, device)
                results = [values[name] for name in names]
            else:
                results = _apply(node, values, self._plain, device)
            values.update((name, result) for name, result in zip(node.outputs, results, strict=False) if name)
            for name in node.last_to_read:
                del values[name]


def _apply(node: _Node, values: dict[str, Any], plain_constants: dict[str, Any], device: torch.device) -> Sequence[Any]:
    given = [
        (plain_constants[name] if name in plain_constants else values[name].tolist())
        if plain and name
        else values[name]
        for name, plain in zip(node.inputs, node.plain, strict=True)
    ]
    try:
        if node.operator == "Shape":
            return [shape_of(*given, **node.attributes)]
        if node.operator == "Size":
            return [as_sizes(shape_of(*given).prod())]
        on_sizes = node.operator in ON_SIZES and not any(isinstance(value, Tensor) for value in given)
        if on_sizes and (sizes := ON_SIZES[node.operator](*given, **node.attributes)) is not None:
            return [as_sizes(sizes)]
        if node.operator == "Gather" and isinstance(given[1], np.ndarray) and not given[1].ndim:
            given[1] = given[1].item()
        given = [torch.tensor(x.tolist(), device=device) if isinstance(x, np.ndarray) else x for x in given]
        where = {"device": device} if node.wants_device else {}
        result = OPERATORS[node.operator](*given, **node.attributes, **where)
    except Exception as error:
        raise RuntimeError(f"in the {node.operator} node {node.name!r}, {cause_of(error)}") from error
    return result if isinstance(result, tuple) else [result]


def _as_value(array: NDArray[Any]) -> Any:
    if array.dtype in (np.int64, np.int32, bool) and array.size <= _MOST_SIZES:
        return as_sizes(array)
    if array.dtype.kind in "biu":
        return torch.tensor(array)
    if array.dtype.name in ("int4", "uint4"):
        return torch.tensor(array.astype(np.int8))
    return torch.tensor(array.astype(np.float32, copy=False))


def _read(graph: onnx.GraphProto, constants: dict[str, NDArray[Any]]) -> list[_Node]:
    """The nodes that compute. The values of the others go into `constants`."""
    constants.update((tensor.name, numpy_helper.to_array(tensor)) for tensor in graph.initializer)
    nodes = []
    for proto in graph.node:
        attributes = {attribute.name: _attribute(attribute, constants) for attribute in proto.attribute}
        node = _Node(proto.name or proto.output[0], proto.op_type, list(proto.input), list(proto.output), attributes)
        if node.operator == "Constant":
            constants[node.outputs[0]] = np.asarray(*attributes.values())
            continue
        if node.operator == "Identity" and node.inputs[0] in constants:
            # An exporter writes equal weights once, with aliases. Each must be free to change on its own.
            constants[node.outputs[0]] = constants[node.inputs[0]]
            continue
        for name in TENSOR_ATTRIBUTES.get(node.operator, ()):
            node.inputs.append(f"{node.outputs[0]}/{name}")
            constants[node.inputs[-1]] = np.array(attributes.pop(name))
        nodes.append(node)
    return nodes


def _attribute(attribute: onnx.AttributeProto, constants: dict[str, NDArray[Any]]) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.GraphProto):
        return _read(value, constants), [output.name for output in value.output]
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _needed_for(output: str, nodes: list[_Node]) -> list[_Node]:
    wanted, needed = {output}, []
    for node in reversed(nodes):
        if wanted.intersection(node.outputs):
            needed.append(node)
            wanted.update(node.reads())
    return needed[::-1]


def _fuse_gelu(nodes: list[_Node], constants: dict[str, NDArray[Any]]) -> None:
    """Before opset 20, GELU is five nodes, (x · (erf(x / √2) + 1)) · ½, which are several times slower than one."""
    makers = {node.outputs[0]: node for node in nodes}

    def other_input(name: str, operator: str, constant: float) -> str:
        """Where `name` is some tensor and this constant under this operator, that tensor."""
        node = makers.get(name)
        value = constants.get(node.inputs[1]) if node and node.operator == operator else None
        return node.inputs[0] if node and value is not None and not value.ndim and abs(value - constant) < 1e-3 else ""

    for node in nodes:
        if (product := makers.get(other_input(node.outputs[0], "Mul", 0.5))) and product.operator == "Mul":
            erf = makers.get(other_input(product.inputs[1], "Add", 1))
            if erf and erf.operator == "Erf" and other_input(erf.inputs[0], "Div", 2**0.5) == product.inputs[0]:
                node.operator, node.inputs = "Gelu", product.inputs[:1]


def _bind(nodes: list[_Node], opset: int) -> None:
    """Match each node to its function's parameters, and refuse those that have none."""
    if unknown := sorted({node.operator for node in nodes} - OPERATORS.keys() - {"If", "Shape", "Size"}):
        if any(operator.startswith("TreeEnsemble") for operator in unknown):
            raise Unconvertible("is made of decision trees, which have no gradients")
        raise Unconvertible(f"uses {', '.join(unknown)}, which feint cannot convert to torch")
    for node in nodes:
        while node.inputs and not node.inputs[-1]:
            node.inputs.pop()
        node.plain = [False] * len(node.inputs)
        for branch, _ in node.attributes.values() if node.operator == "If" else ():
            _bind(branch, opset)
        if node.operator not in OPERATORS:
            continue
        signature = inspect.signature(OPERATORS[node.operator])
        known = {"opset": opset, "outputs": len(node.outputs)}
        node.attributes = {name: known[name] for name in known if name in signature.parameters} | node.attributes
        node.wants_device = "device" in signature.parameters
        try:
            signature.bind_partial(*node.inputs, **node.attributes)
        except TypeError as error:
            raise Unconvertible(f"uses a form of {node.operator} that feint cannot convert ({error})") from None
        positional = [name for name, given in signature.parameters.items() if given.kind is given.POSITIONAL_OR_KEYWORD]
        for place, name in enumerate(positional[: len(node.inputs)]):
            node.plain[place] = name in PLAIN_PARAMETERS


def _learnt(nodes: list[_Node], images: str, weights: set[str], constants: dict[str, NDArray[Any]]) -> set[str]:
    """ONNX does not mark weights, so they are told by where they are used."""
    learnt, preprocessed = set(), {images}
    for node in nodes:
        data = [name for name in node.inputs if name not in constants]
        if node.operator not in (*_LAYERS, "Shape") and data and preprocessed.issuperset(data):
            preprocessed.update(node.outputs)
            continue
        for name in node.inputs[_LEARNT_INPUTS.get(node.operator, slice(0))]:
            if node.operator in _LAYERS or (name in weights and constants[name].size > 1):
                learnt.add(name)
    return {name for name in learnt if name not in constants or constants[name].dtype.kind not in "biu"}


def _fold(nodes: list[_Node], constants: dict[str, NDArray[Any]], learnt: set[str]) -> list[_Node]:
    """Run the nodes that depend on neither the images nor a weight, once. Returns the others."""
    remaining = []
    for node in nodes:
        if node.operator == "If" or not all(name in constants and name not in learnt for name in node.reads()):
            remaining.append(node)
            continue
        values = {name: _as_value(constants[name]) for name in node.reads()} | {"": None}
        for name, result in zip(node.outputs, _apply(node, values, {}, torch.device("cpu")), strict=False):
            constants[name] = result.numpy() if isinstance(result, Tensor) else np.array(result.tolist())
    return remaining
