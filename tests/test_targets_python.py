"""Callables, and the Python files that hold them."""

import sys
from functools import partial

import numpy as np
import pytest

from feint.errors import InputError, ModelError
from feint.targets import ModelOptions, open_surrogate, open_target

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3, 4, 6), np.uint8)
SCORES = np.array([[0.1, 0.9], [0.8, 0.2], [0.3, 0.7]])
LABELS = SCORES.argmax(1)


def answer(returned, count=3, **options):
    return open_target(lambda _: returned, ModelOptions(**options)).predict(PIXELS[:count])


def test_a_callable_gets_float_nchw_in_the_unit_range_unless_told_otherwise():
    seen = []
    for options in (ModelOptions(), ModelOptions(layout="nhwc", scale=255)):
        open_target(lambda batch: seen.append(batch) or SCORES, options).predict(PIXELS)
    assert seen[0].dtype == np.float32
    np.testing.assert_allclose(seen[0], PIXELS / 255, atol=1e-7)
    np.testing.assert_array_equal(seen[1], PIXELS.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(
    "returned",
    [
        SCORES,
        SCORES.tolist(),
        list(SCORES),
        [SCORES],
        SCORES[:, :, None, None],
        (LABELS, SCORES),
        {"features": np.ones((3, 7)), "logits": SCORES, "probabilities": SCORES / 2},
        [{"dog": dog, "cat": cat} for cat, dog in SCORES],
    ],
)
def test_scores_in_any_wrapping(returned):
    np.testing.assert_array_equal(answer(returned, class_names=("cat", "dog")), SCORES)


@pytest.mark.parametrize(
    "returned",
    [LABELS, (1, 0, 1), LABELS[:, None], LABELS > 0, ["dog", "Cat", "dog"], (LABELS, SCORES.max(1))],
)
def test_labels_in_any_wrapping(returned):
    labels = answer(returned, class_names=("cat", "dog"))
    assert (labels.dtype, labels.tolist()) == (np.int64, [1, 0, 1])


def test_one_image_may_be_answered_without_a_batch():
    assert answer(SCORES[0], count=1).tolist() == [[0.1, 0.9]]
    assert answer(np.int64(1), count=1).tolist() == [1]


def test_none_abstains():
    assert answer(["dog", None, "cat"], class_names=("cat", "dog")).tolist() == [1, -1, 0]
    assert answer([None] * 3).tolist() == [-1] * 3
    assert answer([SCORES[0], None, SCORES[2]]).tolist() == [[0.1, 0.9], [None, None], [0.3, 0.7]]
    assert answer([0.2, None, 0.9]).tolist() == [[0.2], [None], [0.9]]
    assert answer((np.array([1, -1, 1]), SCORES)).tolist()[1] == [None, None]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "None for a whole batch"),
        (SCORES[:2], r"3 images with an array of shape \(2, 2\)"),
        ([[1.0], [1.0, 2.0], [1.0]], "different lengths"),
        (np.ones((3, 4, 4)), "not labels or a row"),
        (["cat"] * 3, "--classes FILE"),
        ((SCORES, np.ones((3, 7))), "--output"),
        ((SCORES, SCORES.argsort(1)), "--output"),
        ([object()] * 3, "not labels or scores"),
    ],
)
def test_an_answer_that_cannot_be_read_is_refused(returned, message):
    with pytest.raises(InputError, match=message):
        answer(returned)


def test_an_output_is_chosen_by_position():
    np.testing.assert_array_equal(answer((np.ones((3, 7)), SCORES), output="1"), SCORES)


def test_a_failure_is_bad_input_only_until_the_model_has_answered():
    target = open_target(lambda batch: SCORES[: len(batch)] if len(batch) < 3 else 1 / 0, ModelOptions())
    with pytest.raises(InputError, match=r"\(3, 3, 4, 6\).*ZeroDivisionError.*--layout"):
        target.predict(PIXELS)
    target.predict(PIXELS[:2])
    with pytest.raises(ModelError, match="ZeroDivisionError"):
        target.predict(PIXELS)


def test_batches_shrink_as_images_grow():
    sizes = []
    for side in (32, 224, 2000):
        target = open_target(answer, ModelOptions())
        target.prepare((3, side, side))
        sizes.append(target.batch_size)
    assert sizes == [256, 16, 1]


def test_a_callables_name_holds_no_address_or_argument():
    assert open_target(partial(answer, token="secret"), ModelOptions()).name == "answer"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


def test_a_file_imports_its_neighbours_and_does_not_run_as_main(folder):
    (folder / "neighbour_of_model.py").write_text("LABEL = 2")
    (folder / "types.py").write_text(
        "from __future__ import annotations\nimport dataclasses, neighbour_of_model\n"
        "@dataclasses.dataclass\nclass Model:\n    label: int\n"
        "    def predict(self, batch): return [self.label] * len(batch)\n"
        "model = Model(neighbour_of_model.LABEL)\nassert __name__ != '__main__'\n"
    )
    assert open_target(f"{folder}/types.py:model.predict", ModelOptions()).predict(PIXELS).tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("code", "model", "message"),
    [
        ("", "m.py:net", "defines no 'net'"),
        ("", "m.py", r"m\.py:model"),
        ("", "other.py:net", "does not exist"),
        ("", "m.onnx", "does not exist"),
        ("", "m.pth", "network's code"),
        ("", "resnet", "a model is"),
        ("\nimport nothing_of_this_name", "m.py:net", "line 2 .*ModuleNotFoundError"),
        ("raise SystemExit(0)", "m.py:net", "SystemExit"),
        ("def (", "m.py:net", "SyntaxError"),
        ("class Net: pass", "m.py:Net", "is a class"),
        ("net = {}", "m.py:net", "is a dict"),
    ],
)
def test_a_model_that_cannot_be_opened_is_one_line(folder, code, model, message):
    (folder / "m.py").write_text(code)
    with pytest.raises(InputError, match=message) as caught:
        open_target(f"{folder}/{model}", ModelOptions())
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"scale": 0}, {"scale": float("nan")}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        open_target(answer, ModelOptions(**options))


@pytest.mark.parametrize("model", [answer, "http://127.0.0.1/model"])
def test_a_surrogate_needs_gradients(model):
    with pytest.raises(InputError, match="needs gradients"):
        open_surrogate(model, (3, 4, 6), ModelOptions())
