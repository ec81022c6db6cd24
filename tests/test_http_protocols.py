import base64
import json
import logging
import ssl
import subprocess
import sys

import numpy as np
import pytest
import servers
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import NAMES, Reply, serving
from toys import Toy

import feint
from feint.answers import ABSTAINED, INVALID, TIED
from feint.cli import main
from feint.oracle import OutputReader
from feint.targets.http import client, public_url
from feint.targets.http.protocols import recognise
from feint.targets.http.replies import PredictionReader, Unreadable
from feint.targets.http.served import MALFORMED

IMAGES, LABELS = Toy().images(8)


def audit(model, **options):
    options = {"eps": "24/255", "attack": "square", "budget": 160, "classes": NAMES} | options
    return feint.audit(model, IMAGES, LABELS, report_images=False, **options)


def outcome(result):
    return [(row["clean_answer"], row["status"]) for row in result.images]


def team(model):
    return servers.upload(model, lambda ranked: {"id": 7, "result": [{"top": dict(ranked)}]})


PROTOCOLS = {
    "oip": (servers.oip, "/v2/models/m", {}),
    "oip-nhwc": (lambda toy: servers.oip(toy, (-1, 8, 8, 3)), "/v2/models/m/infer", {}),
    "oip-single": (lambda toy: servers.oip(toy, (1, 3, 8, 8)), "/v2/models/m/infer", {}),
    "oip-flat": (lambda toy: servers.oip(toy, (-1, 192)), "/v2/models/m/infer", {"layout": "nchw"}),
    "triton": (lambda toy: servers.oip(toy, triton=True, largest=3), "/v2/models/m/infer", {"concurrency": 1}),
    "tensorflow": (servers.tensorflow, "/v1/models/m:predict", {}),
    "kserve": (lambda toy: servers.lists(toy, "instances"), "/v1/models/m:predict", {}),
    "mlflow": (lambda toy: servers.lists(toy, "inputs"), "/invocations", {}),
    "override": (lambda toy: servers.lists(toy, "inputs"), "/gateway", {"protocol": "mlflow"}),
    "torchserve": (servers.torchserve, "/predictions/m", {}),
    "hugging-face": (servers.hugging_face, "/", {}),
    "team": (team, "/classify", {"output": "result[0].top", "form_field": "file"}),
}


@pytest.mark.parametrize("name", PROTOCOLS)
def test_each_protocol_is_audited(name):
    make, path, options = PROTOCOLS[name]
    toy = Toy()
    with serving(make(toy)) as base:
        result = audit(base + path, eps="60/255", budget=800, **options)
    assert outcome(result) == [(label, "broken") for label in LABELS]
    assert (result.queries["total"], result.queries["uncertain"], result.queries["retried"]) == (toy.count, 0, 0)


@pytest.mark.parametrize(
    ("path", "protocol"),
    [
        ("/api/v2/models/m/versions/3/infer", "oip"),
        ("/v1/models/m/versions/2:predict", "v1"),
        ("/serving-endpoints/m/invocations", "mlflow"),
        ("/predictions/m", "image"),
    ],
)
def test_the_protocol_is_recognised(path, protocol):
    assert recognise(path) == protocol


def read(prediction, names=NAMES):
    output = PredictionReader(names, None, "unsure").read([prediction], strict=False)
    kind = "probabilities" if output.shape[1] > 1 else "labels"
    return OutputReader("scores" if output.shape[1] > 1 else "label", len(names), kind).read(output, 1)


@pytest.mark.parametrize(
    ("prediction", "label"),
    [
        ("Tabby_Cat", 0),
        ("LABEL_3", 3),
        (2, 2),
        ({"label": "dog"}, 1),
        ({"class_id": 1, "latency": 3.2}, 1),
        ({"label": "dog", "score": 0.4}, 1),
        ({"labels": ["ship", "dog"], "scores": [0.6, 0.3]}, 3),
        ([["ship", 0.6], ["dog", 0.3]], 3),
        ([[{"label": "ship", "score": 0.6}, {"label": "dog", "score": 0.3}]], 3),
        ({"ship": 0.5, "dog": 0.5}, TIED),
        ([{"label": "dog, Canis familiaris", "score": 0.6}], 1),
        ({"2": 0.9, "0": 0.1}, 2),
        ({"prediction": 1, "scores": [0.1, 0.7, 0.1, 0.1]}, 1),
        ({"label": 1, "scores": [0.4, 0.4, 0.1, 0.1]}, 1),
        ({"label": -1, "scores": [0.1, 0.7, 0.1, 0.1]}, ABSTAINED),
        ({"label": "ship", "scores": [0.1, 0.7, 0.1, 0.1]}, INVALID),
        ([], ABSTAINED),
        ("unsure", ABSTAINED),
        ({"unsure": 0.8, "dog": 0.2}, ABSTAINED),
        (None, INVALID),
        ({"label": None}, INVALID),
        ("zebra", INVALID),
        (9, INVALID),
        ({"zebra": 0.9, "dog": 0.1}, INVALID),
        ({"ship": None, "dog": 0.1}, INVALID),
        ([0.1, None, 0.2, 0.7], INVALID),
    ],
)
def test_predictions_as_servers_write_them(prediction, label):
    assert read(prediction).labels.tolist() == [label]


def test_a_class_left_out_is_unknown():
    assert np.isnan(read({"ship": 0.6, "dog": 0.3}).scores[0]).tolist() == [True, False, True, False]


def test_a_repeated_name_keeps_its_top_place():
    overwritten = json.loads('{"crane": 0.6, "dog": 0.3, "crane": 0.05, "ship": 0.01}')
    assert read(overwritten, ["dog", "crane", "crane", "ship"]).labels.tolist() == [1]


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(-3, 10**400) | st.sampled_from([*NAMES, "", "x"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from([*NAMES, "label", "score", "scores", "labels"]), inner, max_size=4)
    ),
    max_leaves=8,
)


@given(JSON)
@settings(derandomize=True, max_examples=200, deadline=None)
def test_any_json_is_read_or_refused(prediction):
    try:
        output = PredictionReader(NAMES, None, None).read([prediction], strict=False)
    except (Unreadable, *MALFORMED):
        return
    assert output.dtype == float and output.ndim == 2 and len(output) == 1


@pytest.mark.parametrize(
    ("app", "path", "options", "message"),
    [
        (servers.torchserve, "/predictions/m", {"classes": 4}, "not a known class"),
        (servers.torchserve, "/predictions/m", {"classes": None}, "--classes"),
        (servers.torchserve, "/predictions/m", {"mean": "0.5"}, "image files"),
        (team, "/classify", {"output": "result.3"}, "nothing at --output"),
        (servers.oip, "/v2/models/m", {"layout": "nhwc"}, "not --layout nhwc"),
        (servers.oip, "/v2/models/m", {"output": "y"}, "label, logits"),
        (lambda _: lambda _: Reply({"detail": "no file"}, 422), "/classify", {}, "--form-field"),
        (lambda _: lambda _: Reply({"error": "bad shape"}, 400), "/invocations", {}, "bad shape"),
    ],
)
def test_a_server_that_does_not_fit_is_bad_input(app, path, options, message):
    with serving(app(Toy())) as base, pytest.raises(feint.InputError, match=message):
        audit(base + path, **options)


def run_command(monkeypatch, tmp_path, url, *options):
    np.savez(tmp_path / "images.npz", x=IMAGES, y=LABELS)
    words = [url, tmp_path / "images.npz", "--out", tmp_path / "run", "--attack", "square", "--budget", 80, *options]
    monkeypatch.setattr(sys, "argv", ["feint", "audit", *map(str, words)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


def test_secrets_reach_the_server_and_nothing_else(monkeypatch, tmp_path, capsys, caplog):
    monkeypatch.setenv("MY_KEY", "s3cr3t-key")
    caplog.set_level(logging.DEBUG)
    requests, app = [], servers.lists(Toy(), "inputs")

    def leaky(request):
        requests.append(request)
        echo = {"error": [request.path, request.headers["x-api-key"], request.headers["authorization"]]}
        return app(request) if len(requests) < 30 else Reply(echo, 403)

    with serving(leaky) as base:
        url = base.replace("//", "//me:s3cr3t-password@") + "/invocations?code=s3cr3t%2Fquery"
        assert run_command(monkeypatch, tmp_path, url, "--header", "X-Api-Key=MY_KEY") == 3
    sent = requests[0]
    assert sent.path == "/invocations?code=s3cr3t%2Fquery" and sent.headers["x-api-key"] == "s3cr3t-key"
    assert sent.headers["user-agent"] == f"feint/{feint.__version__}"
    shown = "".join(capsys.readouterr()) + caplog.text
    assert "HTTP 403" in shown and (tmp_path / "run/result.json").exists()
    written = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())
    for secret in ("s3cr3t", sent.headers["authorization"].removeprefix("Basic ")):
        assert secret not in shown and secret.encode() not in written


@pytest.mark.parametrize("header", ["Authorization: Bearer s3cr3t", "X-Key=s3cr3t", "Authorization: Basic s3cr3t=="])
def test_a_secret_typed_as_a_header_is_not_echoed(monkeypatch, tmp_path, capsys, header):
    with serving(servers.torchserve(Toy())) as base:
        assert run_command(monkeypatch, tmp_path, base, "--header", header) == 2
    assert "s3cr3t" not in "".join(capsys.readouterr())


def test_the_token_is_sent_as_a_bearer(monkeypatch):
    monkeypatch.setenv("FEINT_TOKEN", "abcdef\n")
    app = servers.hugging_face(Toy())
    with serving(lambda r: app(r) if r.headers["authorization"] == "Bearer abcdef" else Reply({}, 401)) as base:
        assert audit(base, budget=16).queries["total"] == 16


@pytest.mark.parametrize("protocol", ["oip-json", "oip-binary"])
def test_an_input_of_bytes_is_sent_png_files(protocol):
    classify = servers.upload(Toy(), lambda ranked: ranked[0][0])

    def app(request):
        if request.method == "GET":
            return {"inputs": [{"name": "x", "datatype": "BYTES", "shape": [1]}]}
        length = int(request.headers.get("Inference-Header-Content-Length", len(request.body)))
        (tensor,), raw = json.loads(request.body[:length])["inputs"], request.body[length:]
        assert tensor["shape"] == [1] and int.from_bytes(raw[:4], "little") == len(raw[4:])
        request.body = raw[4:] or base64.b64decode(tensor["data"][0])
        return {"outputs": [{"name": "y", "datatype": "BYTES", "shape": [1], "data": [classify(request)]}]}

    with serving(app) as base:
        result = audit(f"{base}/v2/models/m", protocol=protocol, attack="rays", budget=16)
    assert result.summary["clean_accuracy"] == 1


def test_public_url():
    assert public_url("https://a:p@ss@host:1/m@2?key=x@y#z") == "https://host:1/m@2"


def test_no_redirect_or_proxy_is_followed(monkeypatch):
    strays = []
    with serving(lambda request: strays.append(request) or {}) as other:
        for variable in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(variable, other)
        for variable in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(variable, raising=False)
        moved = Reply(b"", 307, {"location": other})
        with serving(lambda _: moved) as base, pytest.raises(feint.ModelError, match="redirects are not followed"):
            audit(base)
    assert not strays


def test_tls_is_verified(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    extras = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *extras], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    toy = Toy()
    with serving(servers.torchserve(toy), tls) as base:
        with pytest.raises(feint.ModelError, match="--ca-bundle"):
            audit(base)
        assert toy.count == 0
        assert audit(base, ca_bundle=certificate, budget=16).queries["total"] == toy.count == 16


def test_a_huge_reply_is_refused(monkeypatch):
    monkeypatch.setattr(client, "LARGEST_REPLY", 2**20)
    with serving(lambda _: Reply(b" " * 2**21)) as base, pytest.raises(feint.ModelError, match="over 1 MiB"):
        audit(base)


def test_a_dry_run_sends_and_writes_nothing(monkeypatch, tmp_path, capsys):
    toy = Toy()
    with serving(servers.oip(toy, triton=True)) as base:
        assert run_command(monkeypatch, tmp_path, f"{base}/v2/models/m", "--dry-run", "--rate", 2) == 0
    shown = capsys.readouterr().out
    assert "at most 80 queries" in shown and "oip-binary" in shown
    assert toy.count == 0 and not (tmp_path / "run").exists()


def test_server_options_import_without_httpx():
    code = "import sys, feint.targets.http; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
