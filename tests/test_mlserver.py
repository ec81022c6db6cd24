"""A real MLServer on loopback, and one model given in three forms."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import onnx
import pytest
import torch
from toys import Toy

import feint

MLSERVER = Path(__file__).parents[1] / ".venv-mlserver/bin/mlserver"
IMAGES, LABELS = Toy().images(24)
LABELS[:3] = 3
WEIGHTS = Toy().patterns.reshape(4, -1).T * np.float32(60 / 192)
BIAS = -0.5 * WEIGHTS.sum(axis=0)
RUNTIME = """
import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Linear(MLModel):
    async def predict(self, request):
        batch, model = NumpyCodec.decode_input(request.inputs[0]), np.load("model.npz")
        with open(f"{self.name}.tally", "ab") as tally:
            tally.write(b"." * len(batch))
        logits = batch.reshape(len(batch), -1) @ model["weights"] + model["bias"]
        logits[batch.max(axis=(1, 2, 3)) == 1] = np.nan
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("logits", logits)])
"""


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def mlserver(tmp_path_factory):
    if not MLSERVER.exists():
        pytest.fail(f"{MLSERVER} is missing: `make test` installs it, or see docs/servers.md")
    folder, (http_port, grpc_port) = tmp_path_factory.mktemp("mlserver"), free_ports(2)
    settings = {"host": "127.0.0.1", "http_port": http_port, "grpc_port": grpc_port, "debug": False}
    (folder / "settings.json").write_text(json.dumps(settings | {"parallel_workers": 0, "metrics_endpoint": None}))
    np.savez(folder / "model.npz", weights=WEIGHTS, bias=BIAS)
    described = [{"name": "image", "datatype": "FP32", "shape": [-1, 3, 8, 8]}]
    for name, inputs in {"described": described, "bare": []}.items():
        (folder / name).mkdir()
        (folder / name / "linear.py").write_text(RUNTIME)
        model = {"name": name, "implementation": "linear.Linear", "inputs": inputs}
        (folder / name / "model-settings.json").write_text(json.dumps(model))
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLSERVER_")}
    log, base = folder / "log", f"http://127.0.0.1:{http_port}/v2/models"
    with (
        log.open("w") as output,
        subprocess.Popen([MLSERVER, "start", "."], cwd=folder, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            give_up = time.monotonic() + 180
            while not all(is_ready(f"{base}/{name}") for name in ("described", "bare")):
                assert server.poll() is None and time.monotonic() < give_up, log.read_text()
                time.sleep(0.5)
            yield base, folder
        finally:
            server.kill()


def is_ready(model):
    try:
        return httpx.get(f"{model}/ready", trust_env=False).is_success
    except httpx.TransportError:
        return False


def audit(model, **options):
    options = {"eps": "40/255", "attack": "square", "budget": 2400, "device": "cpu"} | options
    return feint.audit(model, IMAGES, LABELS, report_images=False, **options)


def test_mlserver_is_audited(mlserver):
    base, folder = mlserver
    result = audit(f"{base}/described/infer")
    assert result.summary["broken"] == result.summary["attacked"] == 21
    assert result.queries["total"] == (folder / "described.tally").stat().st_size


def test_its_faults_are_not_results(mlserver):
    base, _ = mlserver

    class White(feint.Attack):
        def run(self, arena):
            arena.ask(np.full_like(arena.images, 255), np.arange(len(arena.images)))

    # MLServer writes NaN as null, and answers 200 to the wrong layout.
    assert audit(f"{base}/bare", attack=White(), eps="none").summary["error"] == 21
    with pytest.raises(feint.InputError, match="not --layout nhwc"):
        audit(f"{base}/described", layout="nhwc")
    with pytest.raises(feint.ModelError, match="HTTP 404"):
        audit(f"{base}/absent")


def test_onnx_module_and_url_give_the_same_clean_answers(mlserver):
    base, folder = mlserver

    class Nothing(feint.Attack):
        def run(self, arena):
            clean.append(arena.clean)

    clean = []
    for model in (as_onnx(folder / "model.onnx"), as_module(), f"{base}/bare"):
        audit(model, attack=Nothing())
    for answers in clean[1:]:
        assert answers.labels.tolist() == clean[0].labels.tolist()
        np.testing.assert_allclose(answers.scores, clean[0].scores, atol=1e-4)
    assert len(clean) == 3


def as_module():
    linear = torch.nn.Linear(192, 4)
    linear.load_state_dict({"weight": torch.tensor(WEIGHTS.T), "bias": torch.tensor(BIAS)})
    return torch.nn.Sequential(torch.nn.Flatten(), linear)


def as_onnx(path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        linear (float[N, 3, 8, 8] image) => (float[N, 4] logits) {
            rows = Flatten(image)
            logits = Gemm(rows, weights, bias)
        }""")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (WEIGHTS, BIAS), ("weights", "bias"), strict=True))
    onnx.save(model, path)
    return path
