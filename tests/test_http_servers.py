"""What particular servers and gateways do."""

import gzip
import io
import itertools
import json
import ssl
import subprocess

import numpy as np
import pytest
import servers
from PIL import Image
from servers import NAMES, Reply, serving
from toys import Toy

import feint
from feint.errors import ModelError
from feint.targets.http import client, remote

IMAGES, LABELS = Toy().images(8)
V1 = "/v1/models/m:predict"


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(remote, "LONGEST_BACKOFF", 0.001)


def audit(model, labels=LABELS, **options):
    options = {"eps": "30/255", "attack": "square", "budget": 100, "classes": NAMES, "concurrency": 1} | options
    return feint.audit(model, IMAGES, labels, report_images=False, progress=False, **options)


@pytest.mark.parametrize(("status", "error"), [(429, "OOM when allocating tensor"), (500, "CUDA out of memory")])
def test_running_out_of_memory_is_charged_and_shrinks_the_batch(status, error):
    app, sizes = servers.tensorflow(Toy()), []

    def small(request):
        sizes.append(len(json.loads(request.body)["instances"]) if request.body else 0)
        return Reply({"error": error}, status) if sizes[-1] > 2 else app(request)

    with serving(small) as base:
        result = audit(base + V1)
    assert result.summary["clean_accuracy"] == 1 and result.queries["total"] == sum(sizes)
    assert [size for size in sizes if size > 2] == [8, 4] and result.queries["uncertain"] == 12


def test_a_reply_that_is_compressed_unasked_is_unpacked_within_the_limit(monkeypatch):
    def packed(content, status=200):
        return Reply(gzip.compress(json.dumps(content).encode()), status, {"content-encoding": "gzip"})

    app = servers.torchserve(Toy())
    with serving(lambda request: packed(app(request))) as base:
        assert audit(base).summary["clean_accuracy"] == 1
    with serving(lambda _: packed("no such model", 404)) as base, pytest.raises(ModelError, match="no such model"):
        audit(base)
    monkeypatch.setattr(client, "LARGEST_REPLY", 10_000)
    with serving(lambda _: packed("0" * 10**6)) as base, pytest.raises(ModelError, match="a reply of over"):
        audit(base)


@pytest.mark.parametrize(
    ("refusal", "charged"), [(Reply({"error": "Model is currently loading"}, 503), 0), (Reply(b"Bad Gateway", 502), 25)]
)
def test_a_cold_start_is_waited_for_unless_retries_are_lowered(refusal, charged):
    app, calls = servers.torchserve(Toy()), itertools.count()
    with serving(lambda request: refusal if next(calls) < 25 else app(request)) as base:
        result = audit(base)
    assert (result.summary["clean_accuracy"], result.queries["uncertain"]) == (1, charged)
    with serving(lambda _: refusal) as base, pytest.raises(ModelError, match="tried 3 times"):
        audit(base, retries=2)


@pytest.mark.parametrize("shape", [[-1], [-1, -1]])
def test_an_ensemble_that_takes_a_files_bytes_is_sent_a_png(shape):
    def app(request):
        if request.method == "GET":
            return {"inputs": [{"name": "file", "datatype": "UINT8", "shape": shape}]}
        (tensor,) = json.loads(request.body)["inputs"]
        assert tensor["datatype"] == "UINT8" and tensor["shape"] == [1, len(tensor["data"])][-len(shape) :]
        logits = Toy()(np.asarray(Image.open(io.BytesIO(bytes(tensor["data"])))).transpose(2, 0, 1)[None] / 255)
        return {"outputs": [{"name": "y", "datatype": "FP32", "shape": [4], "data": logits[0].tolist()}]}

    with serving(app) as base:
        assert audit(f"{base}/v2/models/m").summary["clean_accuracy"] == 1


@pytest.mark.parametrize(
    ("make", "path"), [(servers.oip, "/v2/models/m"), (lambda toy: servers.lists(toy, "inputs"), "/invocations")]
)
@pytest.mark.parametrize("options", [{"output": "dog"}, {"output": "1", "classes": None}])
def test_one_tag_of_a_server_is_audited(make, path, options):
    has_tag = Toy()(IMAGES.transpose(0, 3, 1, 2) / 255)[:, 1] >= 0
    with serving(make(Toy())) as base:
        result = audit(base + path, has_tag, **options)
    assert (result.summary["clean_accuracy"], result.data["model"]["classes"]) == (1, 2)


def test_a_plain_self_made_authority_is_trusted(tmp_path):
    """It has no key usage, which Python asks for by default."""
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    for command in (
        f"req -x509 {key} -keyout ca.key -out ca.pem -subj /CN=authority",
        f"req -x509 {key} -keyout other.key -out other.pem -subj /CN=other",
        f"req {key} -keyout own.key -out own.csr -subj /CN=server",
        "x509 -req -in own.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out own.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "own.pem", tmp_path / "own.key")
    with serving(servers.torchserve(Toy()), tls) as base:
        assert audit(base, ca_bundle=tmp_path / "ca.pem").summary["clean_accuracy"] == 1
        with pytest.raises(ModelError, match="authority in the given bundle"):
            audit(base, ca_bundle=tmp_path / "other.pem")
