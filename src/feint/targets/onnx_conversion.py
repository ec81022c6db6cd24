"""An ONNX file as a torch module, for its gradients."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import onnx2torch
import torch

from feint.targets.failures import refusing
from feint.targets.network import Network
from feint.targets.onnx_graph import OnnxGraph
from feint.targets.signature import fixed_batch

_NEWEST_CONVERTIBLE_OPSET = 17


def convert_onnx(path: Path) -> Network:
    graph = OnnxGraph(path)
    graph.load_weights()
    signature, model, declared = graph.signature(None), graph.model, None
    if signature:
        batch = signature.batch or (1 if graph.assumes_one_image() else None)
        if batch and (freed := graph.with_any_batch(batch)):
            model, batch = freed, None
        if batch and batch > 1:
            raise fixed_batch(str(path), batch)
        declared = (batch, *signature.dims)
    if any(not opset.domain and opset.version > _NEWEST_CONVERTIBLE_OPSET for opset in model.opset_import):
        # Many newer graphs convert as they are, so failing to lower one is not yet an error.
        with suppress(RuntimeError, onnx.version_converter.ConvertError):
            model = onnx.version_converter.convert_version(model, _NEWEST_CONVERTIBLE_OPSET)
    _drop_what_changes_nothing(model)
    _spell_out_padding(model)
    _take_log_of_softmax(model)
    with refusing(f"cannot convert {path} to torch for its gradients"), warnings.catch_warnings(action="ignore"):
        module = onnx2torch.convert(model)
    # Raised by onnx2torch's Slice at every call.
    warnings.filterwarnings("ignore", "Using a non-tuple sequence", UserWarning, "onnx2torch")
    dtype = torch.from_numpy(np.empty(0, graph.feed(signature).dtype)).dtype
    return Network(str(path), module, declared=declared, dtype=dtype)


def _drop_what_changes_nothing(model: onnx.ModelProto) -> None:
    """Torch's exporters write these, and onnx2torch stops at them: aliases of weights, and `allowzero`."""
    weights = {tensor.name: tensor.name for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        node.input[:] = [weights.get(name, name) for name in node.input]
        if node.op_type == "Identity" and node.input[0] in weights:
            weights[node.output[0]] = node.input[0]
            model.graph.node.remove(node)
        elif node.op_type == "Reshape" and node.attribute and node.attribute[0].name == "allowzero":
            del node.attribute[0]


def _spell_out_padding(model: onnx.ModelProto) -> None:
    """onnx2torch lacks `auto_pad`, whose meaning at a stride of 1 does not depend on the image size."""
    for node in model.graph.node:
        if node.op_type != "Conv":
            continue
        given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        same, kernel = given.get("auto_pad", b"").startswith(b"SAME"), np.array(given.get("kernel_shape", ()))
        if same and kernel.size and set(given.get("strides", ())) <= {1}:
            total = (kernel - 1) * given.get("dilations", 1)
            before = total // 2 if given.pop("auto_pad") == b"SAME_UPPER" else total - total // 2
            given["pads"] = [*before.tolist(), *(total - before).tolist()]
            del node.attribute[:]
            node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in given.items())


def _take_log_of_softmax(model: onnx.ModelProto) -> None:
    """In the graph, since a saturated softmax has no gradient left to take the log of."""
    outputs = {value.name for value in model.graph.output}
    used = {name for node in model.graph.node for name in node.input}
    for node in model.graph.node:
        if node.op_type == "Softmax" and node.output[0] in outputs - used:
            node.op_type = "LogSoftmax"
