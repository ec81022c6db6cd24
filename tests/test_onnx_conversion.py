"""ONNX graphs as torch modules, against onnxruntime."""

import io
import logging

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization
from torch import nn

from feint.errors import InputError
from feint.targets import ModelOptions, open_surrogate
from feint.targets.onnx_conversion import convert_onnx
from feint.targets.onnx_operators import OPERATORS

RNG = np.random.default_rng(0)
IMAGES = RNG.random((3, 4, 7, 6), np.float32)
node = helper.make_node

pytestmark = pytest.mark.filterwarnings("ignore")


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def run(model, images):
    session = onnxruntime.InferenceSession(model)
    return session.run(None, {session.get_inputs()[0].name: images})[0].reshape(len(images), -1)


def save(path, nodes, constants, opset=20, shape=None):
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    given = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "graph", [given], [onnx.ValueInfoProto(name=nodes[-1].output[0])], weights)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=opsets), path)
    return path


CASES = [
    ("Conv", [normal(6, 2, 3, 2), normal(6)], {"group": 2, "pads": [0, 1, 2, 0], "dilations": [1, 2]}),
    ("Conv", [normal(2, 4, 4, 3)], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    ("Conv", [normal(2, 4, 4, 3)], {"auto_pad": "SAME_LOWER", "strides": [2, 1]}),
    ("Conv", [normal(2, 4, 4, 5), normal(2)], {"strides": [4, 5]}),
    ("ConvTranspose", [normal(4, 2, 3, 3)], {"strides": [2, 2], "pads": [1, 0, 0, 1], "output_padding": [1, 1]}),
    ("MaxPool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("MaxPool", [], {"kernel_shape": [3, 2], "pads": [0, 0, 2, 1]}),
    ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "count_include_pad": 1}),
    ("AveragePool", [], {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ("GlobalMaxPool", [], {}),
    ("BatchNormalization", [normal(4), normal(4), normal(4), 1 + normal(4) ** 2], {"epsilon": 0.1}),
    ("InstanceNormalization", [normal(4), normal(4)], {}),
    ("LayerNormalization", [normal(7, 6)], {"axis": 2}),
    ("GroupNormalization", [normal(4), normal(4)], {"num_groups": 2, "opset": 21}),
    ("LRN", [], {"size": 3, "alpha": 0.5}),
    ("LpNormalization", [], {"axis": 1, "p": 1}),
    ("Resize", [None, np.float32([1, 1, 1.5, 0.6])], {"mode": "linear"}),
    ("Resize", [None, np.float32([1, 1, 2, 2.5])], {}),
    ("Resize", [None, None, [3, 4, 9, 4]], {"mode": "linear", "coordinate_transformation_mode": "align_corners"}),
    ("Resize", [None, None, [3, 4, 9, 11]], {"mode": "cubic"}),
    ("Resize", [np.float32([1, 1, 2, 3])], {"opset": 10}),
    ("Pad", [[0, 1, 0, 2, 0, 0, 1, -1], np.float32(0.5)], {}),
    ("Pad", [[0, 0, 2, 1, 0, 0, 1, 3]], {"mode": "reflect"}),
    ("Pad", [[1, 2], None, [-1]], {"mode": "edge"}),
    ("Pad", [], {"pads": [0, 0, 1, 1, 0, 0, 1, 1], "value": 2.0, "opset": 9}),
    ("Slice", [[-1, 1], [-(2**63), 100], [1, -1], [-1, 2]], {}),
    ("Slice", [[5], [1], [2], [-2]], {}),
    ("Gather", [[[2, -1], [0, 1]]], {"axis": 1}),
    ("Gather", [-2], {"axis": -1}),
    ("Reshape", [[0, -1, 0]], {}),
    ("Unsqueeze", [[-1, 1]], {}),
    ("Tile", [[1, 2, 1, 3]], {}),
    ("DepthToSpace", [], {"blocksize": 2}),
    ("DepthToSpace", [], {"blocksize": 2, "mode": "CRD"}),
    ("LogSoftmax", [], {"axis": 2, "opset": 11}),
    ("LogSoftmax", [], {"axis": 2}),
    ("ReduceL2", [[1, -1]], {"keepdims": 0}),
    ("ReduceProd", [], {"axes": [2, 3], "opset": 17}),
    ("CumSum", [2], {"reverse": 1, "exclusive": 1}),
    ("Clip", [None, np.float32(0.2)], {}),
    ("Clip", [], {"min": 0.1, "opset": 9}),
    ("Einsum", [normal(6, 2)], {"equation": "nchw,wk->nck"}),
    ("PRelu", [normal(4, 1, 1)], {}),
    ("Gelu", [], {"approximate": "tanh"}),
    *((name, [], {}) for name in ("Celu", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Round", "Selu")),
]


@pytest.mark.parametrize(("operator", "inputs", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_an_operator_matches_onnxruntime_and_has_a_gradient(operator, inputs, attributes, tmp_path):
    attributes, constants = dict(attributes), {f"c{at}": value for at, value in enumerate(inputs) if value is not None}
    opset, names = attributes.pop("opset", 20), [f"c{at}" * (value is not None) for at, value in enumerate(inputs)]
    path = save(tmp_path / "one.onnx", [node(operator, ["x", *names], ["y"], **attributes)], constants, opset)
    centred = 4 * IMAGES - 2
    images = torch.tensor(centred, requires_grad=True)
    scores = convert_onnx(path).module(images)
    np.testing.assert_allclose(scores.detach(), run(path, centred), atol=1e-4, rtol=1e-4)
    assert torch.autograd.grad(scores.square().sum(), images)[0].any()


def test_a_branch_on_a_shape_is_followed(tmp_path):
    def branch(operator):
        result = helper.make_tensor_value_info(operator, TensorProto.FLOAT, None)
        return helper.make_graph([node(operator, ["x"], [operator])], operator, [], [result])

    nodes = [
        node("Shape", ["x"], ["batch"], end=1),
        node("Equal", ["batch", "one"], ["alone"]),
        node("If", ["alone"], ["y"], then_branch=branch("Neg"), else_branch=branch("Exp")),
    ]
    path = save(tmp_path / "if.onnx", nodes, {"one": [1]})
    for images in (IMAGES[:1], IMAGES):
        np.testing.assert_allclose(convert_onnx(path).module(torch.tensor(images)), run(path, images), rtol=1e-5)


def export(module, target, *, dynamo, any_batch=True):
    batch = {"dynamic_shapes": ({0: "n"},)} if dynamo else {"dynamic_axes": {"x": {0: "n"}}}
    example = (torch.rand(1 + any_batch, 3, 32, 32),)
    torch.onnx.export(module.eval(), example, target, input_names=["x"], dynamo=dynamo, **batch if any_batch else {})


def network(kind):
    torch.manual_seed(0)
    if kind == "convnext":
        module = timm.create_model("convnext_atto", depths=(1, 0, 0, 0), dims=(8, 8, 8, 8), num_classes=5)
    else:
        sizes = {"img_size": 32, "depth": 1, "embed_dim": 12, "num_heads": 2}
        module = timm.create_model("vit_tiny_patch16_224", **sizes, num_classes=5)
    for weight in module.parameters():
        nn.init.normal_(weight, std=0.3)
    return module.eval()


@pytest.mark.parametrize(
    ("kind", "dynamo", "any_batch"),
    [("convnext", True, True), ("convnext", False, True), ("vit", True, True), ("vit", False, False)],
)
def test_an_export_at_the_default_opset_has_the_networks_own_gradient(kind, dynamo, any_batch, tmp_path):
    original, images = network(kind), torch.rand(3, 3, 32, 32, requires_grad=True)
    export(original, tmp_path / "model.onnx", dynamo=dynamo, any_batch=any_batch)
    if torch.__version__ < "2.12" and (kind, dynamo) == ("convnext", True):
        pytest.xfail("this exporter writes the pooling as a Loop, which is refused")
    _, converted = open_surrogate(tmp_path / "model.onnx", (3, 32, 32), ModelOptions(device="cpu"))
    expected, found = (torch.autograd.grad(module(images)[:, 0].sum(), images)[0] for module in (original, converted))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


class Normalised(nn.Sequential):
    def forward(self, images):
        return super().forward((images - torch.tensor([0.4, 0.5, 0.6])[:, None, None]) * torch.full((3, 1, 1), 4))


def test_the_module_trains_what_the_network_learnt_and_exports_again(tmp_path):
    original, images = Normalised(network("vit")), torch.rand(3, 3, 32, 32)
    export(original, tmp_path / "model.onnx", dynamo=False)
    module = convert_onnx(tmp_path / "model.onnx").module
    assert sum(weight.numel() for weight in module.parameters()) == sum(map(torch.numel, original.parameters()))
    module(images).square().sum().backward()
    torch.optim.SGD(module.parameters(), 0.01).step()
    assert all(weight.grad is not None for weight in module.parameters())
    assert not torch.allclose(module(images), original(images), atol=1e-2)
    export(module, again := io.BytesIO(), dynamo=False)
    np.testing.assert_allclose(run(again.getvalue(), images.numpy()), module(images).detach(), atol=1e-4)
    batch = ({0: torch.export.Dim("n")},)
    torch.testing.assert_close(
        torch.export.export(module, (images[:2],), dynamic_shapes=batch).module()(images), module(images)
    )


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, images):
        self._batches = iter([{"x": images}])

    def get_next(self):
        return next(self._batches, None)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_graph_has_nearly_the_gradient_of_the_float_one(form, tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.AvgPool2d(5), nn.Flatten(), nn.Linear(72, 4)
    original, images = nn.Sequential(*layers), torch.rand(4, 3, 32, 32, requires_grad=True)
    export(original, source := tmp_path / "float.onnx", dynamo=False)
    if form == "dynamic":
        quantization.quantize_dynamic(source, tmp_path / "int8.onnx", weight_type=quantization.QuantType.QUInt8)
    else:
        unsigned = dict.fromkeys(("activation_type", "weight_type"), quantization.QuantType.QUInt8)
        data = Calibration(torch.rand(64, 3, 32, 32).numpy())
        quantization.quantize_static(source, tmp_path / "int8.onnx", data, quantization.QuantFormat[form], **unsigned)
    _, converted = open_surrogate(tmp_path / "int8.onnx", (3, 32, 32), ModelOptions(device="cpu"))
    expected, found = (torch.autograd.grad(module(images)[:, 0].sum(), images)[0] for module in (original, converted))
    assert torch.cosine_similarity(found.flatten(), expected.flatten(), 0) > 0.95


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (node("Det", ["x"], ["y"]), "uses Det, which feint cannot convert"),
        (node("Relu", ["x"], ["y"], slope=1), "a form of Relu .*slope"),
        (node("TreeEnsembleClassifier", ["x"], ["y"], domain="ai.onnx.ml"), "decision trees"),
        (node("AveragePool", ["x"], ["y"], kernel_shape=[2, 2], dilations=[2, 2]), "AveragePool node 'y'.*dilations"),
    ],
)
def test_a_refusal_names_its_cause(last, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        open_surrogate(save(tmp_path / "bad.onnx", [last], {}), (3, 4, 4), ModelOptions(device="cpu"))


def test_a_wrong_conversion_is_caught(tmp_path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Tanh", lambda x: x)
    with pytest.raises(InputError, match="does not match onnxruntime"):
        open_surrogate(
            save(tmp_path / "m.onnx", [node("Tanh", ["x"], ["y"])], {}), (3, 4, 4), ModelOptions(device="cpu")
        )
