"""A hardened network as an ONNX file that takes float32 NCHW in [0, 1]."""

import contextlib
import io
import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.jit._trace import trace

from feint.errors import InputError
from feint.images import Shape
from feint.targets.failures import refusing
from feint.targets.onnx_graph import OnnxGraph
from feint.targets.onnx_module import OnnxModule
from feint.targets.onnx_target import OnnxTarget
from feint.targets.surrogate import Surrogate

_INPUT = "input"


def exported(module: Surrogate, shape: Shape, name: str) -> bytes:
    """Of a torch module. It returns logits."""
    example = torch.rand((2, *shape), device=next(module.parameters()).device)
    names: dict[str, Any] = {"input_names": [_INPUT], "output_names": ["logits"], "verbose": False}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with (
        refusing(f"torch cannot export {name} to ONNX"),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        # torch's newer exporter takes no TorchScript.
        if isinstance(module.network, torch.jit.ScriptModule):
            traced, file = trace(module, example), io.BytesIO()
            torch.onnx.export(traced, (example,), file, dynamo=False, dynamic_axes={_INPUT: {0: "n"}}, **names)  # type: ignore[arg-type]
            return file.getvalue()
        program = torch.onnx.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), **names)
        assert program
        return bytes(program.model_proto.SerializeToString())


def with_new_weights(target: OnnxTarget, module: OnnxModule, shape: Shape) -> bytes:
    """The user's own graph, which keeps its outputs."""
    graph = OnnxGraph(target.path)
    graph.load_weights()
    model, learnt = graph.model, module.learnt()
    initial = {tensor.name: tensor for tensor in model.graph.initializer}
    made = {node.output[0]: node for node in model.graph.node if node.op_type in ("Constant", "Identity")}
    if (
        not learnt
        or learnt.keys() - initial.keys() - made.keys()
        or any("Quantize" in node.op_type for node in model.graph.node)
    ):
        raise InputError(f"{target.name} keeps its weights in a form that cannot be trained; give the float model")
    halves = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in initial.values())
    for name, weight in learnt.items():
        kind = helper.tensor_dtype_to_np_dtype(initial[name].data_type) if name in initial else "f2" if halves else "f4"
        tensor = numpy_helper.from_array(weight.detach().cpu().contiguous().numpy().astype(kind), name)
        if name in initial:
            initial[name].CopyFrom(tensor)
        else:
            made[name].CopyFrom(helper.make_node("Constant", [], [name], value=tensor))
    _prepend_feed(model, graph.input_name, target, shape)
    return bytes(model.SerializeToString())


def _prepend_feed(model: onnx.ModelProto, old_input: str, target: OnnxTarget, shape: Shape) -> None:
    feed, graph = target.feed, model.graph
    fed_shape = target.signature.shape_for(shape) if target.signature else None
    steps: list[tuple[str, Any, dict[str, Any]]] = [
        (operator, np.reshape(np.array(values, np.float32), (-1, 1, 1)), {})
        for operator, values in (("Mul", feed.scale != 1 and feed.scale), ("Sub", feed.mean), ("Div", feed.std))
        if values
    ]
    if feed.channel_order == "bgr" and shape[0] == 3:
        steps.append(("Gather", np.array([2, 1, 0]), {"axis": 1}))
    if feed.layout != "nchw":
        steps.append(("Transpose", None, {"perm": [0, 2, 3, 1]}))
    if fed_shape and tuple(fed_shape) != shape:
        steps.append(("Reshape", np.array([-1, *fed_shape]), {}))
    if feed.whole_pixels:
        steps.append(("Add", np.array(0.5, np.float32), {}))
    if np.dtype(feed.dtype) != np.float32:
        steps.append(("Cast", None, {"to": helper.np_dtype_to_tensor_dtype(np.dtype(feed.dtype))}))
    if not steps:
        return
    nodes, name = [], "feint/images"
    for number, (operator, constant, attributes) in enumerate(steps, 1):
        inputs, output = [name], old_input if number == len(steps) else f"feint/step{number}"
        if constant is not None:
            inputs.append(f"feint/constant{number}")
            nodes.append(helper.make_node("Constant", [], inputs[1:], value=numpy_helper.from_array(constant)))
        nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        name = output
    for node in reversed(nodes):
        graph.node.insert(0, node)
    declared = next(value for value in graph.input if value.name == old_input)
    batch = (target.signature and target.signature.batch) or "n"
    declared.CopyFrom(helper.make_tensor_value_info("feint/images", onnx.TensorProto.FLOAT, [batch, *shape]))
    # What the file said of its colours and their range is no longer so.
    for entry in [entry for entry in model.metadata_props if entry.key.lower().startswith("image.")]:
        model.metadata_props.remove(entry)
