"""The white-box reference, on linear models whose weakest change is known exactly."""

import json
import math

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn
from toys import Toy

import feint
from feint.auditing import reference
from feint.errors import InputError
from feint.whitebox.descent import Descent

TOY = Toy()
IMAGES, LABELS = TOY.images(12)
LAYER = TOY.twin()[1].requires_grad_(False)
node = helper.make_node


def audit(model, images=IMAGES, labels=LABELS, **options):
    """Unless a budget is given, the clean check takes it all."""
    defaults = {"attack": "square", "budget": len(images), "progress": False, "report_images": False, "device": "cpu"}
    return feint.audit(model, images, labels, **defaults | options)


def exact_distances(norm, targeted=False, mask=1):
    """To the nearest class or to the next one, in [0, 1] units. No pixel of the toy's images comes near 0 or 1."""
    logits = TOY.logits(IMAGES.transpose(0, 3, 1, 2) / 255)
    distances = []
    for own, label in zip(logits, LABELS, strict=True):
        normals = (LAYER.weight[label] - LAYER.weight).numpy() * np.broadcast_to(mask, (3, 8, 8)).ravel()
        rivals = [(label + 1) % 4] if targeted else [other for other in range(4) if other != label]
        dual = 1 if norm == "linf" else 2
        distances.append(min((own[label] - own[other]) / np.linalg.norm(normals[other], dual) for other in rivals))
    return np.array(distances)


def examples(result):
    """The rows with an example, and those examples' changes in grey levels, after checking them on the toy."""
    rows = [row for row in result.images if row["white_box_file"]]
    pixels = result.pictures(rows, "white_box_file")
    assert TOY.logits(pixels / 255).argmax(1).tolist() == [row["white_box_answer"] for row in rows]
    assert all(row["white_box_answer"] != row["label"] for row in rows)
    return rows, pixels.astype(int) - result.pictures(rows, "original")


def save_onnx(path, *after, outputs=None, constants=None, before=(), kind=TensorProto.FLOAT, shape=("n", 3, 8, 8)):
    """The toy's logits are `z`, of the input `x` or of the last of `before`."""
    nodes = [*before, node("Flatten", [before[-1].output[0] if before else "x"], ["flat"])]
    nodes += [node("Gemm", ["flat", "w", "b"], ["z"], transB=1), *after]
    constants = {"w": LAYER.weight.numpy(), "b": LAYER.bias.numpy(), **(constants or {})}
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("x", kind, shape)],
        [onnx.ValueInfoProto(name=name) for name in outputs or nodes[-1].output],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path / "toy.onnx")
    return path / "toy.onnx"


class Wrapped(nn.Module):
    def __init__(self, before=lambda images: images, after=lambda logits: logits):
        super().__init__()
        self.toy, self.before, self.after, self.seen = TOY.twin(), before, after, 0

    def forward(self, images):
        self.seen += len(images)
        return self.after(self.toy(self.before(images)))


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_it_breaks_the_images_within_the_bound_and_no_others(norm, masked):
    mask = np.arange(64).reshape(8, 8) >= 16 * masked
    exact = exact_distances(norm, mask=mask)
    eps = math.floor(255 * np.median(exact) + 0.5) / 255
    result = audit(TOY.twin(), norm=norm, eps=eps, mask=mask if masked else None)
    rows, changes = examples(result)
    broken = np.isin(np.arange(12), [int(row["id"]) for row in rows])
    assert 0 < broken.sum() < 12
    assert broken[exact < 0.99 * eps].all()
    assert not broken[exact > eps].any()
    sizes = np.linalg.norm(changes.reshape(len(rows), -1), np.inf if norm == "linf" else 2, axis=1) / 255
    assert sizes.max() <= eps + 1e-9
    assert [row["white_box_distance"] for row in rows] == pytest.approx(sizes)
    assert not changes[:, :, ~mask].any()
    figures = result.data["white_box"]
    assert (figures["broken"], figures["robust_accuracy"]) == (len(rows), (12 - len(rows)) / 12)
    assert figures["complete"]
    assert result.summary["broken"] == 0
    assert result.queries["total"] == 12


@pytest.mark.parametrize(("norm", "eps"), [("linf", "min"), ("l2", "min"), ("l2", "none")])
def test_without_a_bound_it_finds_the_least_distance(norm, eps):
    result = audit(TOY.twin(), norm=norm, eps=eps, attack="hopskipjump")
    found, exact = np.array([row["white_box_distance"] for row in examples(result)[0]]), exact_distances(norm)
    assert found == pytest.approx(np.ceil(exact * 255) / 255 if norm == "linf" else exact, rel=0.03)
    assert result.data["white_box"]["median_distance"] == np.median(found)


@pytest.mark.parametrize("eps", [0.15, "min"])
def test_only_the_target_breaks_a_targeted_image(eps):
    rows, _ = examples(audit(TOY.twin(), eps=eps, target="next", attack="hopskipjump"))
    assert [row["white_box_answer"] for row in rows] == ((LABELS + 1) % 4).tolist()


def test_an_l2_bound_of_less_than_a_level_a_pixel_is_still_spent():
    faint = Toy((3, 32, 32))
    labels = np.arange(4)
    images = (128 + faint.patterns[labels] * (np.arange(32) % 8 == 0)).astype(np.uint8).transpose(0, 2, 3, 1)
    model = faint.twin()
    model[1].bias.data += 5  # so that the logits do not look like probabilities
    assert audit(model, images, labels, norm="l2", eps=20 / 255).data["white_box"]["broken"] == 4


def exported(tmp_path):
    torch.export.save(torch.export.export(TOY.twin(), (torch.rand(1, 3, 8, 8),)), tmp_path / "toy.pt2")
    return tmp_path / "toy.pt2"


HUGE = {"huge": np.float32(1000)}
FORMS = {
    "onnx": (save_onnx, {}),
    "pt2 for one image": (exported, {}),
    "saturated softmax in torch": (
        lambda _: Wrapped(after=lambda logits: (1000 * logits).softmax(1)),
        {"attack": "rays"},
    ),
    "saturated softmax in onnx": (
        lambda path: save_onnx(path, node("Mul", ["z", "huge"], ["s"]), node("Softmax", ["s"], ["p"]), constants=HUGE),
        {"attack": "rays"},
    ),
    "labels from onnx": (
        lambda path: save_onnx(path, node("ArgMax", ["z"], ["label"], axis=1, keepdims=0)),
        {"classes": 4, "attack": "rays"},
    ),
    "a chosen output": (
        lambda path: save_onnx(path, node("Neg", ["z"], ["other"]), outputs=["other", "z"]),
        {"output": "z"},
    ),
    "uint8 nhwc": (
        lambda path: save_onnx(
            path,
            before=[
                node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
                node("Div", ["floats", "white"], ["unit"]),
                node("Transpose", ["unit"], ["planes"], perm=[0, 3, 1, 2]),
            ],
            constants={"white": np.float32(255)},
            kind=TensorProto.UINT8,
            shape=(1, 8, 8, 3),
        ),
        {},
    ),
    "the user's preprocessing": (
        lambda _: Wrapped(before=lambda batch: (batch.permute(0, 3, 1, 2) * 2 + 100) / 255),
        {"layout": "nhwc", "scale": 255, "mean": "100", "std": "2"},
    ),
    "weight norm": (lambda _: nn.Sequential(nn.Flatten(), nn.utils.weight_norm(TOY.twin()[1])), {}),
    "rounding": (lambda _: Wrapped(before=lambda images: (images * 255).round() / 255), {}),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_model_has_the_same_reference(form, tmp_path):
    build, options = FORMS[form]
    rows, _ = examples(audit(build(tmp_path), eps=14 / 255, **options))
    assert [int(row["id"]) for row in rows] == np.flatnonzero(exact_distances("linf") < 14 / 255).tolist() != []


def test_a_scikit_learn_graph_keeps_its_class_numbers(tmp_path):
    numbers, weights = (
        [2, 4, 7, 9],
        {"coefficients": LAYER.weight.flatten().tolist(), "intercepts": LAYER.bias.tolist()},
    )
    after = (
        node("LinearClassifier", ["flat"], ["label", "p"], domain="ai.onnx.ml", classlabels_ints=numbers, **weights),
        node("ZipMap", ["p"], ["probabilities"], domain="ai.onnx.ml", classlabels_int64s=numbers),
    )
    model = save_onnx(tmp_path, *after, outputs=["label", "probabilities"])
    result = audit(model, labels=np.array(numbers)[LABELS], eps=0.15, target=7)
    assert [row["white_box_answer"] for row in result.images if row["label"] != 7] == [7] * 9


def test_a_saturated_sigmoid_is_attacked_at_its_threshold():
    images, labels = IMAGES[LABELS < 2], LABELS[LABELS < 2]
    model = Wrapped(after=lambda logits: (8 * (logits[:, 1] - logits[:, 0])).sigmoid())
    rows = audit(model, images, labels, eps=0.1, threshold=0.9, classes=2, attack="rays").images
    assert [row["white_box_answer"] for row in rows] == (1 - labels).tolist()


def test_units_that_are_off_do_not_hide_a_weakness():
    """Each pixel must rise by 20 levels before it counts, so the exact gradient is zero around the image."""
    layer = nn.Linear(192, 2).requires_grad_(False)
    layer.weight.copy_(torch.tensor([[0.0], [1.0]]))
    layer.bias.copy_(torch.tensor([2.5, 0]))
    model = Wrapped(before=lambda images: torch.relu_(images.flatten(1) - 148 / 255))
    model.toy = layer
    result = audit(model, np.full((1, 8, 8, 3), 128, np.uint8), [0], eps=24 / 255)
    assert result.data["white_box"]["broken"] == 1


def test_it_changes_no_black_box_figure_and_the_users_module_sees_only_queries():
    models = Wrapped(), Wrapped()
    taken, skipped = (audit(models[off], eps=14 / 255, budget=150, white_box=not off) for off in (0, 1))
    assert taken.summary == skipped.summary
    assert [row["queries"] for row in taken.images] == [row["queries"] for row in skipped.images]
    assert models[0].seen == models[1].seen == taken.queries["total"]
    assert all(weight.requires_grad and weight.grad is None for weight in models[0].parameters())
    assert taken.data["white_box"]["broken"] > taken.summary["broken"]
    assert skipped.data["white_box"] is None
    assert "--no-white-box" in skipped.data["white_box_absent"]


def test_masked_gradients_are_counted_and_the_figure_is_the_worst_case():
    misleading = Wrapped(before=lambda images: 2 * images.detach() - images)
    result = audit(misleading, eps=24 / 255, budget=3000)
    figures = result.data["white_box"]
    assert figures["only_by_queries"] == figures["broken"] == result.summary["broken"] > 0
    assert figures["robust_accuracy"] == result.robust_accuracy


def test_an_example_counts_only_if_the_runtime_is_fooled():
    """Without gradients on, this model is far more sure of the first class than its copy."""
    model = Wrapped(after=lambda logits: logits + torch.tensor([50.0, 0, 0, 0]) * (not torch.is_grad_enabled()))
    figures = audit(model, IMAGES[LABELS == 0], LABELS[LABELS == 0], eps=24 / 255).data["white_box"]
    assert (figures["broken"], figures["complete"]) == (0, True)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda _: TOY, "a callable gives no gradients"),
        (lambda _: Wrapped(after=torch.detach), "no gradients flow through Wrapped"),
        (lambda _: Wrapped(before=lambda images: torch.tensor(images.numpy())), "Can't call numpy"),
        (lambda path: save_onnx(path, node("Shrink", ["z"], ["y"])), "uses Shrink"),
    ],
)
def test_without_gradients_it_says_why_and_the_audit_stands(build, cause, tmp_path):
    result = audit(build(tmp_path), eps=24 / 255, budget=600)
    assert result.data["white_box"] is None
    assert result.data["white_box_absent"].startswith("No white-box reference was possible: ")
    assert cause in result.data["white_box_absent"]
    assert result.summary["broken"]
    assert not any(row["white_box_file"] for row in result.images)


@pytest.mark.parametrize("stop", ["interrupt", "time"])
def test_a_reference_that_is_cut_short_carries_on_and_is_never_repeated(stop, tmp_path, monkeypatch):
    options = {"eps": 13 / 255, "out": tmp_path / "run", "fail_under": 0.01}
    whole, stages, run = audit(TOY.twin(), eps=13 / 255), [], Descent.run

    def counted(descent):
        stages.append(descent._number)
        if stages == [0, 1] and stop == "interrupt":
            raise KeyboardInterrupt
        if stages == [0, 1]:
            monkeypatch.setattr(reference, "time", type("Late", (), {"monotonic": lambda: 1e12}))
        run(descent)

    monkeypatch.setattr(Descent, "run", counted)
    with pytest.raises(KeyboardInterrupt) if stop == "interrupt" else monkeypatch.context():
        audit(TOY.twin(), max_time="1h", **options)
    early = feint.Result.load(tmp_path / "run")
    assert not early.data["white_box"]["complete"]
    assert early.data["gate"]["outcome"] == "inconclusive"
    assert examples(early)[0]

    monkeypatch.undo()
    monkeypatch.setattr(Descent, "run", counted)
    resumed = audit(TOY.twin(), **options)
    assert resumed.data["white_box"]["complete"]
    assert np.array_equal(examples(resumed)[1], examples(whole)[1])
    assert stages.count(0) == 1
    stages.clear()
    for more in ({"budget": 100}, {"budget": 100, "white_box": False}):
        assert audit(TOY.twin(), **options | more).data["white_box"]["broken"] == whole.data["white_box"]["broken"]
    assert not stages


def test_damaged_findings_are_refused(tmp_path):
    audit(TOY.twin(), out=tmp_path)
    findings = json.loads((tmp_path / "white_box.json").read_text())
    findings["images"]["0"]["levels"] = "many"
    (tmp_path / "white_box.json").write_text(json.dumps(findings))
    with pytest.raises(InputError, match=r"white_box\.json is damaged"):
        audit(TOY.twin(), out=tmp_path)
