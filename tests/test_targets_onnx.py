"""ONNX files in the forms that public classifiers come in."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from feint.errors import InputError
from feint.targets import ModelOptions, open_surrogate, open_target

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (5, 3, 4, 6), np.uint8)
GREY = COLOUR[:, :1]
WEIGHTS = RNG.normal(size=(72, 3)).astype(np.float32)
node = helper.make_node


def expected(pixels, order=(0, 1, 2, 3), scale=255):
    rows = pixels.transpose(order).reshape(len(pixels), -1) / scale
    return rows @ WEIGHTS[: rows.shape[1]]


def scores(name, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, None)


@pytest.fixture
def build(tmp_path):
    def build(shape, *after, outputs=None, kind=TensorProto.FLOAT, rows=-1, values=72, **saving):
        """A linear model whose result is `z`, and then the nodes `after`."""
        nodes = [
            node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
            node("Reshape", ["floats", "shape"], ["flat"]),
            node("MatMul", ["flat", "weights"], ["z"]),
            *after,
        ]
        weights = {"shape": np.array([rows, values]), "weights": WEIGHTS[:values], "bias": np.ones((4, 3), "f")}
        graph = helper.make_graph(
            nodes,
            "linear",
            [helper.make_tensor_value_info("x", kind, shape)],
            outputs or [scores(nodes[-1].output[0])],
            [numpy_helper.from_array(value, name) for name, value in weights.items()],
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "m.onnx", **saving)
        return tmp_path / "m.onnx"

    return build


def ask(path, pixels=COLOUR, **options):
    target = open_target(path, ModelOptions(**options))
    target.prepare(pixels.shape[1:])
    return target.predict(pixels)


@pytest.mark.parametrize(
    ("shape", "rows", "pixels", "order", "layout"),
    [
        (["n", 3, 4, 6], -1, COLOUR, (0, 1, 2, 3), None),
        (["n", 4, 6, 3], -1, COLOUR, (0, 2, 3, 1), None),
        (["n", "h", "w", 3], -1, COLOUR, (0, 2, 3, 1), None),
        (["n", "c", "h", "w"], -1, COLOUR, (0, 1, 2, 3), None),
        (None, -1, COLOUR, (0, 1, 2, 3), None),
        ([1, 3, 4, 6], 1, COLOUR, (0, 1, 2, 3), None),
        (["n", 3, 4, 6], 1, COLOUR, (0, 1, 2, 3), None),
        ([4, 3, 4, 6], 4, COLOUR, (0, 1, 2, 3), None),
        (["n", 24], -1, GREY, (0, 1, 2, 3), None),
        ([1, 24, 1], 1, GREY, (0, 1, 2, 3), None),
        (["n", 4, 6], -1, GREY, (0, 1, 2, 3), None),
        (["n", 72], -1, COLOUR, (0, 2, 3, 1), "flat"),
        (["n", 72], -1, COLOUR, (0, 1, 2, 3), "nchw"),
    ],
)
def test_the_layout_and_batch_are_read_from_the_graph(build, shape, rows, pixels, order, layout):
    path = build(shape, rows=rows, values=pixels[0].size)
    for count in (1, 5):
        np.testing.assert_allclose(ask(path, pixels[:count], layout=layout), expected(pixels[:count], order), atol=1e-4)
    if layout is None:
        surrogate = open_surrogate(path, pixels.shape[1:], ModelOptions(device="cpu"))[1]
        np.testing.assert_allclose(surrogate(torch.tensor(pixels) / 255), expected(pixels, order), atol=1e-4)


def test_a_batch_that_runs_in_parts_keeps_its_order(build):
    pixels = np.random.default_rng(0).integers(0, 256, (121, 3, 4, 6), np.uint8)
    np.testing.assert_allclose(ask(build(["n", 3, 4, 6]), pixels), expected(pixels), atol=1e-4)


def test_the_graph_tells_the_size(build):
    path = build(["n", 4, 6, 3])
    fit = open_target(path, ModelOptions()).fit
    assert (fit.channels, fit.size, fit.resize) == (3, (4, 6), False)
    assert open_target(path, ModelOptions(size=(4, 6))).fit.resize


def test_scale_and_normalisation(build):
    raw = expected(COLOUR, scale=1)
    np.testing.assert_allclose(ask(build(["n", 3, 4, 6], kind=TensorProto.UINT8)), raw, rtol=1e-4)
    np.testing.assert_allclose(ask(build(["n", 3, 4, 6]), scale=255), raw, rtol=1e-4)
    normalised = expected((COLOUR - 127.5) * 4)
    np.testing.assert_allclose(ask(build(["n", 3, 4, 6]), mean=(0.5,), std=(0.25,)), normalised, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "changes", "options", "message"),
    [
        (["n", 72], {}, {}, "how colours are ordered"),
        (["n", 3, 4, 3], {}, {}, "--layout nchw or nhwc"),
        (["n", 4, 6, 3], {}, {"layout": "nchw"}, "not --layout nchw"),
        (["n", 3, 8, 3 * 8], {}, {}, "images are 4×6"),
        (["n", 6, 4, 6], {}, {}, "1 or 3 channels"),
        (["n", 3, 4, 6], {}, {"size": (8, 8)}, "--size must be 4x6"),
        (["n", 3, 4, 6], {}, {"output": "y"}, "no output 'y', only z"),
        (["n", 3, 4, 6], {"kind": TensorProto.UINT8}, {"mean": (0.5,)}, "do not apply"),
        (["n", 3, 4, 6], {"kind": TensorProto.INT8}, {}, "int8"),
        (["n", 3, "h", "w"], {"values": 71}, {}, "check --layout"),
    ],
)
def test_what_does_not_fit_is_refused(build, shape, changes, options, message):
    with pytest.raises(InputError, match=message):
        ask(build(shape, **changes), **options)


def test_a_batch_that_cannot_be_freed_is_refused_rather_than_padded(build):
    with pytest.raises(InputError, match="only takes batches of 4"):
        ask(build([4, 3, 4, 6], node("Add", ["z", "bias"], ["y"]), rows=4))


def test_scores_are_preferred_to_a_label_beside_them(build):
    both = [scores("label", TensorProto.INT64), scores("z")]
    path = build(["n", 3, 4, 6], node("ArgMax", ["z"], ["label"], axis=1, keepdims=0), outputs=both)
    np.testing.assert_allclose(ask(path), expected(COLOUR), atol=1e-4)
    np.testing.assert_array_equal(ask(path, output="label"), expected(COLOUR).argmax(1))
    with pytest.raises(InputError, match="--output label"):
        ask(build(["n", 3, 4, 6], node("ArgMin", ["z"], ["label"], axis=1, keepdims=0), outputs=both))


@pytest.mark.parametrize(
    ("keys", "kind", "names", "order"),
    [
        ({"classlabels_int64s": [2, 0, 1]}, TensorProto.INT64, None, [1, 2, 0]),
        ({"classlabels_strings": ["dog", "cat", "ant"]}, TensorProto.STRING, None, [0, 1, 2]),
        ({"classlabels_strings": ["dog", "cat", "ant"]}, TensorProto.STRING, ("ant", "cat", "dog"), [2, 1, 0]),
    ],
)
def test_a_zipmap_is_read_by_its_keys(build, keys, kind, names, order):
    maps = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    output = helper.make_value_info("maps", helper.make_sequence_type_proto(maps))
    path = build(["n", 3, 4, 6], node("ZipMap", ["z"], ["maps"], domain="ai.onnx.ml", **keys), outputs=[output])
    np.testing.assert_allclose(ask(path, class_names=names), expected(COLOUR)[:, order], atol=1e-4)


def test_the_digest_covers_weights_in_another_file(build, tmp_path):
    path = build(["n", 3, 4, 6], save_as_external_data=True, location="m.data", size_threshold=500)
    before = open_target(path, ModelOptions()).digest
    assert before == open_target(path, ModelOptions()).digest
    (tmp_path / "m.data").write_bytes((-WEIGHTS).tobytes())
    assert before != open_target(path, ModelOptions()).digest
    (tmp_path / "m.data").unlink()
    with pytest.raises(InputError, match=r"m\.data"):
        open_target(path, ModelOptions())


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_no_model_is_refused(tmp_path, content):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(InputError, match="not a readable ONNX file"):
        ask(tmp_path / "m.onnx")


def test_falling_back_from_cuda_is_said(build, caplog, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    ask(build(["n", 3, 4, 6]), device="cuda")
    assert "runs on the CPU" in caplog.text


def test_a_saturated_softmax_keeps_its_gradient_as_a_surrogate(build):
    sharpen = [node("Mul", ["z", "z"], ["square"]), node("Mul", ["square", "square"], ["sharp"])]
    path = build(["n", 3, 4, 6], *sharpen, node("Softmax", ["sharp"], ["p"], axis=1))
    logits = open_surrogate(path, (3, 4, 6), ModelOptions(device="cpu", mean=(0.5,)))[1](torch.tensor(COLOUR) / 255)
    assert logits.min() < -110
    np.testing.assert_allclose(logits, torch.tensor(expected(COLOUR) ** 4).log_softmax(1), rtol=1e-3, atol=1e-3)


def test_an_onnx_target_does_not_import_torch(build):
    script = (
        "import sys, numpy; from feint.targets import *;"
        f"open_target({str(build(['n', 3, 4, 6]))!r}, ModelOptions()).predict(numpy.zeros((1, 3, 4, 6), 'u1'));"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
