"""GPUs that torch counts but cannot use, imitated."""

import numpy as np
import pytest
import torch
from torch import distributed

from feint import ranks
from feint.devices import pick_device
from feint.errors import InputError
from feint.surrogates.tensors import seeded
from feint.targets import ModelOptions, open_target

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="the imitations need a machine without a GPU")


def imitate(monkeypatch, gpus, starts):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: starts)


@pytest.mark.parametrize(("starts", "cause"), [(False, "driver too old"), (True, "cannot compute on it")])
def test_a_gpu_that_does_not_work_is_passed_over(monkeypatch, starts, cause):
    imitate(monkeypatch, 1, starts)
    assert pick_device("auto").type == "cpu"
    with pytest.raises(InputError, match=cause):
        pick_device("cuda")
    draws = []
    for _ in range(2):
        with seeded(np.random.default_rng(0)):
            draws.append(torch.rand(1))
    assert draws[0] == draws[1]


@pytest.mark.parametrize(("gpus", "starts", "nccl"), [(2, True, True), (1, True, False), (2, False, False)])
def test_nccl_needs_a_gpu_for_each_rank(monkeypatch, gpus, starts, nccl):
    imitate(monkeypatch, gpus, starts)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(distributed, "is_nccl_available", lambda: True)

    def refuse(backend, **_):
        raise ConnectionError(backend)

    monkeypatch.setattr(distributed, "init_process_group", refuse)
    with pytest.raises(ConnectionError) as caught, ranks.joined():
        pass
    assert ("nccl" in str(caught.value)) == nccl


def test_the_audited_model_runs_without_tf32_and_the_setting_comes_back():
    cudnn, seen = torch.backends.cudnn, []
    module = torch.nn.Flatten()
    module.register_forward_hook(lambda *_: seen.append((cudnn.allow_tf32, cudnn.conv.fp32_precision)))
    open_target(module, ModelOptions()).predict(np.zeros((1, 1, 2, 2), np.uint8))
    assert seen == [(False, "ieee")] and (cudnn.allow_tf32, cudnn.conv.fp32_precision) == (True, "tf32")
