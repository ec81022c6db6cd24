"""What a model's file declares, and the files of other exporters."""

import json
import re
import zipfile

import flatbuffers
import numpy as np
import onnx
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, helper, numpy_helper
from servers import softmax
from torch import nn
from torch.jit._freeze import freeze
from torch.jit._serialization import save as save_script
from torch.jit._trace import trace
from toys import Toy

import feint
from feint.errors import InputError
from feint.hardening.export import exported
from feint.targets import ModelOptions, open_surrogate, open_target

TOY = Toy()
IMAGES, LABELS = TOY.images(12)
PIXELS = IMAGES.transpose(0, 3, 1, 2)
WEIGHTS = TOY.patterns.reshape(4, -1) * np.float32(60 / 192)
BIAS = -0.5 * WEIGHTS.sum(1)
NAMES = ["ant", "bee", "it's", "dog"]
node = helper.make_node


def logits(batch):
    return batch.reshape(len(batch), -1) @ WEIGHTS.T + BIAS


def audit(model, images=IMAGES, labels=LABELS, **options):
    options = {"attack": "square", "eps": "40/255", "budget": 1500, "white_box": False} | options
    return feint.audit(model, images, labels, report_images=False, progress=False, **options)


def ask(path, pixels=PIXELS, **options):
    target = open_target(path, ModelOptions(device="cpu", **options))
    target.prepare(pixels.shape[1:])
    return target.predict(pixels)


@pytest.fixture
def build(tmp_path):
    def build(before=(), after=(), outputs=None, shape=("n", 3, 8, 8), classes=slice(None), **properties):
        """The toy between the nodes `before`, which make `y` from `x`, and `after`, which start from `z`."""
        nodes = [*before, node("Flatten", ["y" if before else "x"], ["flat"])]
        nodes += [node("Gemm", ["flat", "weights", "bias"], ["z"], transB=1), *after]
        weights = {"weights": WEIGHTS[classes], "bias": BIAS[classes], "keys": np.array([4, 9])}
        width = ["n", len(weights["bias"])]
        graph = helper.make_graph(
            nodes,
            "toy",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
            outputs or [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, width)],
            [numpy_helper.from_array(value, name) for name, value in weights.items()],
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        helper.set_model_props(model, properties)
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return build


FORMAT, RANGE = "Image.BitmapPixelFormat", "Image.NominalPixelRange"
NORMALISED = {"CustomVision.Preprocess.NormalizeMean": "[0.5, 0.5, 0.5]", "CustomVision.Preprocess.NormalizeStd": "[2]"}


@pytest.mark.parametrize(
    ("properties", "options", "fed"),
    [
        ({FORMAT: "Bgr8", RANGE: "NominalRange_0_255"}, {}, PIXELS[:, ::-1] * 1.0),
        ({FORMAT.lower(): "BGR8"}, {}, PIXELS[:, ::-1] / 255),
        ({FORMAT: "Rgb8", RANGE: "Normalized_1_1"}, {}, PIXELS / 127.5 - 1),
        ({RANGE: "NominalRange_16_235"}, {}, PIXELS * (219 / 255) + 16),
        (NORMALISED, {}, (PIXELS / 255 - 0.5) / 2),
        ({FORMAT: "Bgr8", RANGE: "Normalized_1_1"}, {"scale": 255, "channel_order": "rgb"}, PIXELS * 1.0),
        ({}, {"channel_order": "bgr", "mean": (1, 0, 0)}, (PIXELS / 255 - np.eye(3)[0, :, None, None])[:, ::-1]),
    ],
)
def test_onnx_metadata_says_how_to_feed(build, properties, options, fed):
    path = build(**properties)
    np.testing.assert_allclose(ask(path, **options), logits(fed), rtol=1e-4, atol=1e-2)
    mirrored = open_target(path, ModelOptions(**options)).feed.arrange(torch.tensor(PIXELS) / 255)
    np.testing.assert_allclose(mirrored, fed, atol=1e-4)


@pytest.mark.parametrize("names", [str(dict(enumerate(NAMES))), json.dumps(NAMES)])
def test_ultralytics_metadata_gives_the_size_and_names(build, names):
    target = open_target(build(shape=("n", 3, "h", "w"), task="classify", imgsz="[8, 8]", names=names), ModelOptions())
    assert (target.class_names, target.fit.size, target.fit.resize) == (NAMES, (8, 8), True)


def test_metadata_that_does_not_fit(build):
    assert open_target(build(labels='["v2", "prod"]', names="__import__('os')"), ModelOptions()).class_names is None
    with pytest.raises(InputError, match="'detect'"):
        ask(build(task="detect", imgsz="[8, 8]"))
    with pytest.raises(InputError, match="unknown pixel range"):
        ask(build(**{RANGE: "Other"}))


@pytest.mark.parametrize(
    "before",
    [
        [
            node("DynamicQuantizeLinear", ["x"], ["q", "step", "zero"]),
            node("DequantizeLinear", ["q", "step", "zero"], ["y"]),
        ],
        [node("ReduceMax", ["x"], ["top"]), node("Div", ["x", "top"], ["y"])],
    ],
)
def test_a_graph_that_mixes_its_batch_answers_as_for_each_image_alone(build, before):
    path = build(before)
    np.testing.assert_array_equal(ask(path), np.concatenate([ask(path, image[None]) for image in PIXELS]))


def test_a_reduction_within_each_image_keeps_the_batch(build):
    path = build([node("ReduceMax", ["x"], ["top"], axes=[1, 2, 3]), node("Div", ["x", "top"], ["y"])])
    assert open_target(path, ModelOptions()).part_size > 1


def two_classes(build, keys):
    """As scikit-learn's classifiers are converted: with a ZipMap or, for None, a label beside plain scores."""
    after = [node("Softmax", ["z"], ["shares"], axis=1)]
    if keys is None:
        after += [
            node("ArgMax", ["z"], ["top"], axis=1, keepdims=0),
            node("ArrayFeatureExtractor", ["keys", "top"], ["row"], domain="ai.onnx.ml"),
            node("Transpose", ["row"], ["label"]),
        ]
        outputs = [helper.make_tensor_value_info(*each, None) for each in [("label", 7), ("shares", 1)]]
    else:
        after.append(node("ZipMap", ["shares"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=keys))
        maps = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
        outputs = [helper.make_value_info("maps", helper.make_sequence_type_proto(maps))]
    return build(after=after, outputs=outputs, classes=slice(2))


@pytest.mark.parametrize(
    ("keys", "targets"), [([4, 9], {4, 9}), (None, {4, 9}), ([-1, 1], {0, 1}), ([70_001, 90_002], {0, 1})]
)
def test_targets_are_among_the_classes_that_the_model_declares(build, keys, targets):
    labels = np.array(keys or [4, 9])[LABELS[LABELS < 2]]
    result = audit(two_classes(build, keys), IMAGES[LABELS < 2], labels, target="next")
    assert ({row["target"] for row in result.images}, result.summary["broken"]) == (targets, 6)


def test_a_target_that_the_model_lacks_is_refused(build):
    with pytest.raises(InputError, match="outside the model's 2 classes: 4, 9"):
        audit(two_classes(build, [4, 9]), IMAGES[:2], [4, 9], target=5)


def test_a_multi_label_model_is_refused_until_a_tag_is_chosen(build, tmp_path):
    path = build(after=[node("Sigmoid", ["z"], ["tags"])], names=json.dumps(NAMES))
    with pytest.raises(InputError, match=r"multi-label.*--output"):
        audit(path)
    has_tag = logits(PIXELS / 255) >= 0
    tags = [";".join(np.array(NAMES)[row]) for row in has_tag]
    for output, labels in [("bee", tags), ("1", has_tag), ("tags[Bee]", has_tag[:, 1])]:
        result = audit(path, labels=labels, output=output)
        assert [row["clean_answer"] for row in result.images] == [row["label"] for row in result.images]
        assert [row["label"] for row in result.images] == has_tag[:, 1].tolist()
        assert result.data["model"]["class_names"] == ["not bee", "bee"]
    assert feint.verify(result, path).counts["works"] == result.summary["broken"] > 0
    top = audit(path, output="argmax")
    assert feint.verify(top, path).counts["works"] == top.summary["broken"] == 12


def test_a_callables_tag_is_chosen_by_number_or_name():
    shares = 1 / (1 + np.exp(-logits(PIXELS / 255)))
    for options in ({"output": "2"}, {"output": "it's", "class_names": tuple(NAMES)}):
        np.testing.assert_array_equal(ask(lambda _: shares, **options), shares[:, [2]])


def test_a_background_class_that_the_model_lacks_is_dropped_from_the_list(build):
    result = audit(build(), labels=np.array(NAMES)[LABELS], classes=["__background__", *NAMES], budget=40)
    assert (result.summary["clean_accuracy"], result.data["model"]["class_names"]) == (1, NAMES)
    with pytest.raises(InputError, match="first line of --classes"):
        audit(build(), labels=None, classes=NAMES[1:])


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("frozen", [False, True])
def test_torchscript_is_told_by_its_content(tmp_path, frozen):
    digests = set()
    for seed in (1, 0):
        module = trace(Toy(seed=seed).twin().eval(), torch.rand(1, 3, 8, 8))
        extra = {"config.txt": json.dumps({"task": "classify", "imgsz": [8, 8], "names": dict(enumerate(NAMES))})}
        save_script(freeze(module) if frozen else module, path := tmp_path / "m.pt", extra)
        digests.add((target := open_target(path, ModelOptions())).digest)
    assert (len(digests - {None}), target.class_names, target.fit.size) == (2, NAMES, (8, 8))
    np.testing.assert_allclose(ask(path), logits(PIXELS / 255), atol=1e-4)
    surrogate = open_surrogate(path, (3, 8, 8), ModelOptions(device="cpu"))[1]
    np.testing.assert_allclose(surrogate(torch.tensor(PIXELS) / 255), logits(PIXELS / 255), atol=1e-4)
    if not frozen:
        (converted := tmp_path / "m.onnx").write_bytes(exported(surrogate, (3, 8, 8), "m"))
        np.testing.assert_allclose(ask(converted), logits(PIXELS / 255), atol=1e-4)
    torch.save(TOY.twin().state_dict(), path)
    with pytest.raises(InputError, match="network's code"):
        ask(path)


@pytest.mark.filterwarnings("ignore")
def test_torch_layers_that_mix_the_batch_run_image_by_image(tmp_path):
    traced = trace(nn.Sequential(nn.BatchNorm2d(3), TOY.twin()), torch.rand(2, 3, 8, 8), check_trace=False)
    without_statistics = nn.Sequential(nn.BatchNorm2d(3, track_running_stats=False), TOY.twin())
    for model in (torch.ao.quantization.quantize_dynamic(TOY.twin()), without_statistics, traced):
        np.testing.assert_array_equal(ask(model), np.concatenate([ask(model, image[None]) for image in PIXELS]))
    assert open_target(nn.Sequential(nn.BatchNorm2d(3), TOY.twin()), ModelOptions()).part_size > 1


def save_tflite(path, kind="FLOAT32", white=1.0, black=0.0, normalisation=None):
    """The toy with a softmax, for NHWC input from `black` to `white`."""
    weights = TOY.patterns.transpose(0, 2, 3, 1).reshape(4, -1) * np.float32(60 / 192 / (white - black))
    model, graph = schema.ModelT(), schema.SubGraphT()
    model.version, model.subgraphs, model.buffers, model.operatorCodes = 3, [graph], [schema.BufferT()], []
    graph.tensors, graph.operators = [], []

    def buffer(content):
        model.buffers.append(schema.BufferT())
        model.buffers[-1].data = np.frombuffer(content, np.uint8)
        return len(model.buffers) - 1

    def tensor(shape, kind="FLOAT32", values=None, step=None, zero=0):
        made = schema.TensorT()
        made.shape, made.type, made.name = shape, getattr(schema.TensorType, kind), f"t{len(graph.tensors)}"
        made.buffer = 0 if values is None else buffer(values.astype("f").tobytes())
        if kind != "FLOAT32":
            made.quantization = schema.QuantizationParametersT()
            made.quantization.scale, made.quantization.zeroPoint = [step], [zero - 128 * (kind == "INT8")]
        graph.tensors.append(made)
        return len(graph.tensors) - 1

    def apply(name, inputs, output):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = code.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, name)
        operator.opcodeIndex, operator.inputs, operator.outputs = len(model.operatorCodes), inputs, [output]
        if name == "SOFTMAX":
            operator.builtinOptionsType = schema.BuiltinOptions.SoftmaxOptions
            operator.builtinOptions = schema.SoftmaxOptionsT()
            operator.builtinOptions.beta = 1
        model.operatorCodes.append(code)
        graph.operators.append(operator)
        return output

    step, quantised = (white - black) / 255, kind != "FLOAT32"
    graph.inputs = [last := tensor([1, 8, 8, 3], kind, step=step, zero=round(-black / step))]
    last = apply("DEQUANTIZE", [last], tensor([1, 8, 8, 3])) if quantised else last
    constants = tensor([4, 192], values=weights), tensor([4], values=-(white + black) / 2 * weights.sum(1))
    last = apply("SOFTMAX", [apply("FULLY_CONNECTED", [last, *constants], tensor([1, 4]))], tensor([1, 4]))
    graph.outputs = [apply("QUANTIZE", [last], tensor([1, 4], kind, step=1 / 256)) if quantised else last]
    if normalisation:
        model.metadata = [schema.MetadataT()]
        model.metadata[0].name, model.metadata[0].buffer = "TFLITE_METADATA", buffer(tflite_metadata(*normalisation))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    path.write_bytes(builder.Output())
    return path


def tflite_metadata(mean, std):
    builder = flatbuffers.Builder()

    def table(offsets, kind=0):
        builder.StartObject(8)
        builder.PrependUint8Slot(0, kind, 0)
        for field, offset in offsets.items():
            builder.PrependUOffsetTRelativeSlot(field, offset, 0)
        return builder.EndObject()

    inner = table({1: table(dict(enumerate(builder.CreateNumpyVector(np.float32([x])) for x in (mean, std))))}, kind=1)
    for field in (4, 2, 3):  # the process units of the input of the subgraph
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(inner)
        inner = table({field: builder.EndVector()})
    builder.Finish(inner, b"M001")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("saved", "options"),
    [
        ({}, {}),
        ({"black": -1}, {"mean": (0.5,), "std": (0.5,)}),
        ({"black": -1, "normalisation": (127.5, 127.5)}, {}),
        ({"kind": "UINT8"}, {}),
        ({"kind": "UINT8", "black": -1}, {}),
        ({"kind": "INT8", "white": 255}, {}),
        ({"kind": "INT8", "black": -1}, {"mean": (0.5,), "std": (0.5,)}),
    ],
)
def test_a_tflite_file_is_fed_in_its_own_range(tmp_path, saved, options):
    faint = (128 + (PIXELS - 128.0) / 3).astype(np.uint8)
    found = ask(save_tflite(tmp_path / "m.tflite", **saved), faint, **options)
    np.testing.assert_allclose(found, softmax(logits(faint / 255)), atol=0.03 if "kind" in saved else 1e-4)


def test_a_tflite_file_is_audited_with_the_labels_packed_in_it(tmp_path):
    with zipfile.ZipFile(path := save_tflite(tmp_path / "m.tflite", "INT8"), "a") as archive:
        archive.writestr("labels.txt", "\n".join(NAMES))
    result = audit(path, labels=np.array(NAMES)[LABELS])
    assert (result.summary["broken"], result.data["model"]["output"]) == (12, "probabilities")
    path.write_bytes(b"version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="LiteRT cannot load"):
        ask(path)


def test_the_wrapper_that_the_error_gives_for_scikit_learn_works():
    from sklearn.linear_model import LogisticRegression

    scope = {"model": LogisticRegression().fit(PIXELS.reshape(12, -1) / 255, labels := LABELS * 2 + 1)}
    with pytest.raises(InputError, match="skl2onnx") as caught:
        audit(scope["model"])
    exec(re.search("def predict.*", str(caught.value))[0], scope)
    result = audit(scope["predict"], labels=labels, target="next", budget=100)
    assert (result.summary["clean_accuracy"], {row["target"] for row in result.images}) == (1, {1, 3, 5, 7})


def test_keras_files_are_told_how_to_export(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    for model in ("net.keras", "net.h5", tmp_path):
        with pytest.raises(InputError, match=r"model\.export\('model\.onnx', format='onnx'\).*tf2onnx"):
            ask(model)
