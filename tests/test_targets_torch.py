"""Torch modules and exported programs, as audited models and as surrogates."""

import numpy as np
import pytest
import torch
from torch import nn

from feint.devices import pick_device
from feint.errors import InputError
from feint.targets import ModelOptions, open_surrogate, open_target

PIXELS = np.random.default_rng(0).integers(0, 256, (7, 3, 6, 8), np.uint8)
IMAGES = torch.tensor(PIXELS) / 255
CPU = ModelOptions(device="cpu")


class Net(nn.Module):
    def __init__(self, seed=0, then=lambda logits: logits):
        super().__init__()
        torch.manual_seed(seed)
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Dropout())
        self.head, self.then = nn.Linear(96, 4), then

    def forward(self, images):
        return self.then(self.head(self.body(images).reshape(images.shape[0], -1)))


EXPECTED = Net().eval()(IMAGES).detach()


def export(folder, net, batch, dynamic=None):
    torch.export.save(torch.export.export(net, (IMAGES[:batch],), dynamic_shapes=dynamic), folder / "m.pt2")
    return folder / "m.pt2"


def test_a_module_runs_in_eval_mode_and_is_left_as_it_was():
    net = Net()
    net.body[2].eval()
    target = open_target(net, CPU)
    np.testing.assert_allclose(target.predict(PIXELS), EXPECTED, atol=1e-5)
    open_surrogate(net, (3, 6, 8), CPU)
    assert [part.training for part in net.body] == [True, True, False]
    assert all(weight.requires_grad and weight.grad is None for weight in net.parameters())
    assert target.digest == open_target(net, CPU).digest == open_target(Net(), CPU).digest
    assert target.digest != open_target(Net(seed=1), CPU).digest


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_module_gets_the_type_of_its_weights(dtype):
    np.testing.assert_allclose(open_target(Net().to(dtype), CPU).predict(PIXELS), EXPECTED, atol=0.02)


@pytest.mark.parametrize(("batch", "dynamic"), [(1, None), (4, None), (4, ({0: torch.export.Dim("n", max=5)},))])
def test_an_exported_program_takes_any_batch(tmp_path, batch, dynamic):
    path = export(tmp_path, Net().eval(), batch, dynamic)
    target = open_target(path, CPU)
    target.prepare((3, 6, 8))
    assert (target.fit.channels, target.fit.size, target.batch_size) == (3, (6, 8), 5 if dynamic else 256)
    for count in (1, 3):
        np.testing.assert_allclose(target.predict(PIXELS[:count]), EXPECTED[:count], atol=1e-5)
    assert target.digest == open_target(path, CPU).digest
    surrogate = open_surrogate(path, (3, 6, 8), CPU)[1].eval()
    np.testing.assert_allclose(surrogate(IMAGES), EXPECTED, atol=1e-5)


def test_a_class_token_follows_a_freed_batch():
    token = torch.ones(1, 2)
    net = Net(then=lambda logits: torch.cat([logits, token.expand(len(logits), -1)], 1)).eval()
    answer = open_target(torch.export.export(net, (IMAGES[:3],)), CPU).predict(PIXELS)
    np.testing.assert_allclose(answer, net(IMAGES).detach(), atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [True, False])
def test_what_torch_exports_to_onnx_with_a_fixed_batch_works_both_ways(tmp_path, dynamo):
    torch.onnx.export(Net().eval(), (IMAGES[:3],), tmp_path / "m.onnx", dynamo=dynamo)
    np.testing.assert_allclose(open_target(tmp_path / "m.onnx", CPU).predict(PIXELS), EXPECTED, atol=1e-5)
    np.testing.assert_allclose(open_surrogate(tmp_path / "m.onnx", (3, 6, 8), CPU)[1](IMAGES), EXPECTED, atol=1e-5)


def test_an_exported_program_in_memory():
    program = torch.export.export(Net().eval(), (IMAGES[:2],))
    np.testing.assert_allclose(open_target(program, CPU).predict(PIXELS), EXPECTED, atol=1e-5)
    assert program.module()(IMAGES[:2]).shape == (2, 4)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (Net(), "training mode"),
        (Net(then=lambda logits: logits + torch.ones(len(logits), 1)).eval(), "only takes batches of 3"),
        (Net(then=lambda logits: logits - logits.mean(0)).eval(), "only takes batches of 3"),
    ],
)
def test_an_export_whose_answers_depend_on_the_batch_is_refused(tmp_path, net, message):
    with pytest.raises(InputError, match=message):
        open_target(export(tmp_path, net, 3), CPU)


def test_a_damaged_export_is_one_line(tmp_path, capfd):
    (tmp_path / "m.pt2").write_text("nothing")
    with pytest.raises(InputError, match=r"torch\.export\.save"):
        open_target(tmp_path / "m.pt2", CPU)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        (lambda logits: logits, EXPECTED),
        (lambda logits: {"features": logits * 2, "logits": logits}, EXPECTED),
        (lambda logits: logits.softmax(1), EXPECTED),
        (lambda logits: logits[:, 0].sigmoid(), EXPECTED[:, :2].flip(1) * torch.tensor([0, 1])),
    ],
)
def test_a_surrogate_is_frozen_and_differentiable_and_gives_logits(then, expected):
    surrogate = open_surrogate(Net(then=then), (3, 6, 8), ModelOptions(device="cpu", mean=(0.5,), layout="nhwc"))[1]
    images = IMAGES.clone().requires_grad_()
    logits = surrogate.train()(images)
    torch.testing.assert_close(logits.log_softmax(1), expected.log_softmax(1))
    assert torch.autograd.grad(logits[:, 0].sum(), images)[0].any()
    assert not any(weight.requires_grad for weight in surrogate.parameters())


def test_a_surrogate_that_cannot_work_is_refused_at_once():
    with pytest.raises(InputError, match="none flow"):
        open_surrogate(Net(then=torch.Tensor.detach), (3, 6, 8), CPU)
    with pytest.raises(InputError, match=r"shape \(3, 9, 9\)"):
        open_surrogate(Net(), (3, 9, 9), CPU)


def test_devices():
    assert pick_device("cpu") == torch.device("cpu")
    assert pick_device("auto").type == ("cuda" if torch.cuda.is_available() else "cpu")
    for device, message in (("gpu", "auto, cpu"), ("cuda:99", "not available")):
        with pytest.raises(InputError, match=message):
            pick_device(device)
