"""An ONNX file as a torch module, for its gradients."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
import torch
from torch import Tensor

from feint.errors import InputError
from feint.targets.failures import refusing
from feint.targets.network import Network
from feint.targets.onnx_graph import OnnxGraph
from feint.targets.onnx_module import OnnxModule, Unconvertible
from feint.targets.onnx_target import OnnxTarget
from feint.targets.returns import Unreadable, choose_output
from feint.targets.signature import fixed_batch

_KEEP_THE_ORDER = ("ArgMax", "Cast", "Flatten", "Identity", "Normalizer", "Reshape", "Squeeze", "ZipMap")
"""After the last layer, these change how the answer is given and not which class leads."""
_ROUND = ("DequantizeLinear", "QuantizeLinear")
_SQUASH = {"LinearClassifier", "QLinearSoftmax", "Sigmoid", "Softmax"}
_TOLERANCE, _COARSE_TOLERANCE = 2e-3, 0.15
"""Shares of the largest score. In 8 or 16 bits, one value that rounds the other way moves all that follow."""
_FATAL_ONLY = 4


@dataclass(frozen=True, kw_only=True)
class ConvertedNetwork(Network):
    """`module` ends before the graph's last softmax, sigmoid or choice of a label."""

    graph: onnx.ModelProto
    """What the module was made from. Its one output is the module's."""
    was_squashed: bool
    """Whether a softmax or a sigmoid was taken off its end. If not, it may make probabilities in some other way."""

    def check(self, batch: Tensor, scores: Tensor) -> None:
        """Refuse a module whose `scores` for this input are not onnxruntime's."""
        settings = onnxruntime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = _FATAL_ONLY, 1
        with refusing(f"onnxruntime cannot run {self.name} to check the conversion"):
            session = onnxruntime.InferenceSession(self.graph.SerializeToString(), settings, ["CPUExecutionProvider"])
            batch = batch.detach() if self.input_type().is_floating_point else batch.detach().round()
            images = batch.to("cpu", self.dtype).numpy()
            real = np.stack([session.run(None, {session.get_inputs()[0].name: image[None]})[0] for image in images])
        real = real.reshape(len(images), -1).astype(np.float32)
        gap, largest = np.abs(real - scores.detach().cpu().numpy()).max(), np.abs(real).max()
        if not gap <= (_COARSE_TOLERANCE if _is_coarse(self.graph) else _TOLERANCE) * largest + 1e-5:
            raise InputError(
                f"{self.name} converted to torch does not match onnxruntime:"
                f" scores of up to {largest:.3g} differ by {gap:.3g}"
            )


def convert_onnx(path: Path, like: OnnxTarget | None = None) -> ConvertedNetwork:
    """`like` is the same file as a target, which knows what the user said of its input and its outputs."""
    graph = OnnxGraph(path)
    graph.load_weights()
    signature, model, declared = like.signature if like else graph.signature(None), graph.model, None
    if signature:
        batch = signature.batch or (1 if graph.assumes_one_image() else None)
        if batch and (freed := graph.with_any_batch(batch)):
            model, batch = freed, None
        if batch and batch > 1:
            raise fixed_batch(str(path), batch)
        declared = (1 if graph.mixes_the_batch() else batch, *signature.dims)
    with refusing(f"cannot convert {path} to torch for its gradients"):
        try:
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
            logits, was_squashed = _end_at_logits(model, like.choice.output if like else None)
            module = OnnxModule(model, graph.input_name, logits)
        except (Unconvertible, Unreadable) as error:
            raise InputError(f"{path} {error}") from None
    feed = like.feed if like else graph.feed(signature)
    dtype = torch.from_numpy(np.empty(0, feed.dtype)).dtype
    return ConvertedNetwork(
        str(path), module, feed=feed, declared=declared, dtype=dtype, graph=model, was_squashed=was_squashed
    )


def _end_at_logits(model: onnx.ModelProto, output: str | None) -> tuple[str, bool]:
    """Make the logits the graph's only output, since labels and saturated probabilities have no gradient."""
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    trails = {value.name: _trail(value.name, makers) for value in graph.output if output in (None, value.name)}
    # A label and the scores that it came from are one answer.
    several = len({trail[-1] for trail in trails.values()}) > 1
    trail = trails[choose_output(list(trails), None)] if several else next(iter(trails.values()))
    logits, last = trail[-1], makers[trail[-1]]
    was_squashed = any(makers[name].op_type in _SQUASH for name in trail)
    if last.op_type == "Softmax":
        last.op_type = "LogSoftmax"
    elif last.op_type == "QLinearSoftmax":
        last.op_type, last.domain = "DequantizeLinear", ""
        del last.input[3:], last.attribute[:]
    for attribute in last.attribute if last.op_type == "LinearClassifier" else ():
        if attribute.name == "post_transform":
            attribute.s = b"NONE"
    _keep_only(logits, graph)
    return logits, was_squashed


def _trail(name: str, makers: dict[str, onnx.NodeProto]) -> list[str]:
    """The tensors from an output back to the scores that decide it."""
    node = makers[name]
    if node.op_type == "LinearClassifier":
        return [name, node.output[1]]
    if node.op_type == "Sigmoid" and node.input[0] in makers:
        return [name, node.input[0]]
    picks_class = node.op_type in ("ArrayFeatureExtractor", "Gather") and node.input[1] in makers
    source = node.input[1] if picks_class else next(iter(node.input), "")
    if source not in makers or not (picks_class or node.op_type in (*_KEEP_THE_ORDER, *_ROUND)):
        return [name]
    trail = [name, *_trail(source, makers)]
    behind = {makers[earlier].op_type for earlier in trail}
    if picks_class and "ArgMax" not in behind:
        return [name]
    return [name] if node.op_type in _ROUND and not behind & _SQUASH else trail


def _keep_only(output: str, graph: onnx.GraphProto) -> None:
    """The nodes after the output may no longer fit it."""
    last = next(place for place, node in enumerate(graph.node) if output in node.output)
    del graph.node[last + 1 :], graph.output[:], graph.value_info[:]
    graph.output.append(onnx.ValueInfoProto(name=output))


def _is_coarse(model: onnx.ModelProto) -> bool:
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    return any(tensor.data_type in halves for tensor in model.graph.initializer) or any(
        "Quantize" in node.op_type or node.op_type in ("Round", "Floor", "Ceil") for node in model.graph.node
    )
