"""Reading and rewriting an ONNX graph without running it, since every image that it runs on is a query."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import xxhash
from onnx import numpy_helper

from feint.errors import InputError
from feint.targets.failures import refusing
from feint.targets.feed import Feed
from feint.targets.local import Classes
from feint.targets.metadata import Metadata
from feint.targets.signature import Signature, grows_with_batch
from feint.threat import WHITE

_SHAPE_OPERATORS = ("Shape", "Size")
_INPUT_TYPES = (np.float32, np.float16, np.float64, np.uint8, np.int32, np.int64)


class OnnxGraph:
    def __init__(self, path: Path) -> None:
        self.path = path
        with refusing(f"{path} is not a readable ONNX file"):
            self.model = onnx.load(path, format="protobuf", load_external_data=False)
        if not self.model.graph.node:
            raise InputError(f"{path} is not a readable ONNX file: it holds no graph")
        entries = (entry for tensor in self.model.graph.initializer for entry in tensor.external_data)
        self._weight_files = sorted({path.parent / entry.value for entry in entries if entry.key == "location"})
        weights = {tensor.name for tensor in self.model.graph.initializer}
        inputs = [value for value in self.model.graph.input if value.name not in weights]
        if len(inputs) != 1:
            names = ", ".join(value.name for value in inputs) or "none"
            raise InputError(f"{path} must have one input, the images, but has {names}; wrap it in file.py:NAME")
        self.input_name = inputs[0].name
        self._input = inputs[0].type.tensor_type
        self.metadata = Metadata.read(str(path), {entry.key: entry.value for entry in self.model.metadata_props})

    def signature(self, layout: str | None) -> Signature | None:
        if not self._input.HasField("shape"):
            return None
        dims = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in self._input.shape.dim)
        return Signature.read(str(self.path), dims, layout)

    def feed(self, signature: Signature | None, *, scale_is_given: bool = False) -> Feed:
        return self.metadata.feed(self.plain_feed(signature), scale_is_given=scale_is_given)

    def plain_feed(self, signature: Signature | None) -> Feed:
        """From the input's type and shape alone."""
        kind = self._input.elem_type
        if not kind or (dtype := onnx.helper.tensor_dtype_to_np_dtype(kind)) not in _INPUT_TYPES:
            name = onnx.TensorProto.DataType.Name(kind).lower()
            raise InputError(
                f"{self.path} takes {name} input, but feint sends floats or uint8; wrap it in file.py:NAME"
            )
        return Feed(signature.layout if signature else "nchw", 1 if dtype.kind == "f" else WHITE, dtype=dtype)

    def classes(self) -> Classes:
        outputs = self.model.graph.output
        shapes = [output.type.tensor_type.shape.dim for output in outputs]
        widths = {math.prod(dim.dim_value for dim in shape[1:]) for shape in shapes if len(shape) > 1} - {0, 1}
        labels = self._class_labels()
        width = len(labels) or (widths.pop() if len(widths) == 1 else None)
        keys = labels if labels and isinstance(labels[0], int) else None
        names = labels if labels and not keys else self.metadata.class_names(width)
        return Classes(names, keys, None if keys else width, [output.name for output in outputs])

    def _class_labels(self) -> list[Any]:
        """Converters for scikit-learn leave its `classes_` in the nodes that make the answer."""
        weights = {tensor.name: tensor for tensor in self.model.graph.initializer}
        for node in reversed(self.model.graph.node):
            if node.op_type == "ArrayFeatureExtractor" and node.input[0] in weights:
                labels = numpy_helper.to_array(weights[node.input[0]], str(self.path.parent))
                if labels.ndim == 1 and labels.dtype.kind in "iO":
                    return list(labels.tolist())
            for attribute in node.attribute:
                if attribute.name.startswith("classlabels_") and (attribute.strings or attribute.ints):
                    return [name.decode(errors="replace") for name in attribute.strings] or list(attribute.ints)
        return []

    def mixes_the_batch(self) -> bool:
        """Whether an image's answer may depend on the others in its batch. A false alarm only costs speed."""
        constants, images = self._constants(self.model), self._made_from_images(self.model)
        inner = [node for function in self.model.functions for node in function.node]
        if any(
            node.op_type.startswith("DynamicQuantize") for node in _with_subgraphs([*self.model.graph.node, *inner])
        ):
            return True
        return any(
            _works_across_images(node, constants) for node in self.model.graph.node if images & {*node.input[:1]}
        )

    def digest(self) -> str:
        """Of the file, and of the files beside it that hold its weights."""
        digest = xxhash.xxh3_128()
        for path in (self.path, *self._weight_files):
            with path.open("rb") as file:
                while block := file.read(2**22):
                    digest.update(block)
        return digest.hexdigest()

    def load_weights(self) -> None:
        with refusing(f"cannot read the weights that {self.path} keeps in another file"):
            onnx.load_external_data_for_model(self.model, str(self.path.parent))

    def assumes_one_image(self) -> bool:
        """Some graphs declare any batch, yet reshape it to 1 inside."""
        return any(shape[0] == 1 for _, shape in self._constant_reshapes(self.model))

    def with_any_batch(self, batch: int) -> onnx.ModelProto | None:
        """A copy freed of its fixed batch, or None unless shape inference shows every tensor following the new one."""
        self.load_weights()
        freed = onnx.ModelProto()
        freed.CopyFrom(self.model)
        before = self._infer_shapes(freed, batch)
        for node, shape in list(self._constant_reshapes(freed)):
            if shape[0] == batch and (result := before.get(node.output[0])):
                node.input[1] = f"{node.output[0]}/shape_for_any_batch"
                freed.graph.initializer.append(numpy_helper.from_array(np.array([-1, *result[1:]]), node.input[1]))
        # Before version 4, every weight had to be an input too.
        freed.ir_version = max(freed.ir_version, 4)
        other = batch + 1
        after = self._infer_shapes(freed, other)
        used = {value.name for value in freed.graph.output if value.type.HasField("tensor_type")}
        used.update(name for node in freed.graph.node for name in node.input)
        for name in self._made_from_images(freed) & used:
            if not (name in before and name in after and grows_with_batch(before[name], after[name], batch, other)):
                return None
        self._set_batch(freed, None)
        return freed

    def _set_batch(self, model: onnx.ModelProto, batch: int | None) -> None:
        (images,) = (value for value in model.graph.input if value.name == self.input_name)
        first = images.type.tensor_type.shape.dim[0]
        if batch is None:
            first.dim_param = "batch"
        else:
            first.dim_value = batch
        del model.graph.value_info[:]
        for output in model.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")

    def _infer_shapes(self, model: onnx.ModelProto, batch: int) -> dict[str, list[int]]:
        self._set_batch(model, batch)
        try:
            graph = onnx.shape_inference.infer_shapes(model, strict_mode=True, data_prop=True).graph
        except onnx.shape_inference.InferenceError, ValueError:
            return {}
        types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
        shapes = {
            name: [dim.dim_value for dim in kind.shape.dim] for name, kind in types.items() if kind.HasField("shape")
        }
        return {name: shape for name, shape in shapes.items() if math.prod(shape)}

    def _made_from_images(self, model: onnx.ModelProto) -> set[str]:
        names = {self.input_name}
        for node in model.graph.node:
            if node.op_type not in _SHAPE_OPERATORS and names.intersection(node.input):
                names.update(filter(None, node.output))
        return names

    def _constants(self, model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
        constants = {tensor.name: tensor for tensor in model.graph.initializer}
        for node in model.graph.node:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
                constants[node.output[0]] = node.attribute[0].t
        return constants

    def _constant_reshapes(self, model: onnx.ModelProto) -> Iterator[tuple[onnx.NodeProto, Any]]:
        constants, images = self._constants(model), self._made_from_images(model)
        for node in model.graph.node:
            if node.op_type == "Reshape" and len(node.input) == 2 and node.input[0] in images:
                tensor = constants.get(node.input[1])
                if tensor and not tensor.external_data and len(shape := numpy_helper.to_array(tensor)):
                    yield node, shape


def _with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _with_subgraphs(attribute.g.node)


def _works_across_images(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> bool:
    """As `x / x.max()` does, or a batch normalisation that was exported in training mode."""
    given = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "BatchNormalization":
        return len(node.output) > 1 or ("training_mode" in given and bool(given["training_mode"].i))
    if node.op_type in ("Softmax", "LogSoftmax", "LpNormalization"):
        return "axis" in given and given["axis"].i == 0
    if not node.op_type.startswith("Reduce") and node.op_type != "MeanVarianceNormalization":
        return False
    if len(node.input) > 1 and node.input[1]:
        tensor = constants.get(node.input[1])
        axes = numpy_helper.to_array(tensor).ravel().tolist() if tensor and not tensor.external_data else [1]
    else:
        axes = list(given["axes"].ints) if "axes" in given else []
    return not axes or 0 in axes
