"""Small inference servers on loopback, one handler for each protocol, all in front of a toy model."""

import io
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

NAMES = ["tabby cat", "dog", "émeu", "ship"]
DROP = object()


@dataclass
class Request:
    method: str
    path: str
    headers: object
    body: bytes
    port: int


@dataclass
class Reply:
    content: object
    status: int = 200
    headers: dict = field(default_factory=dict)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here."""


@contextmanager
def serving(app, tls=None):
    """`app` turns a Request into a Reply, JSON content, or DROP. Yields the base URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            reply = app(Request(self.command, self.path, self.headers, body, self.client_address[1]))
            if reply is DROP:
                self.close_connection = True
                return
            reply = reply if isinstance(reply, Reply) else Reply(reply)
            content = reply.content if isinstance(reply.content, bytes) else json.dumps(reply.content).encode()
            self.send_response(reply.status)
            for name, value in {"content-length": len(content), **reply.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def softmax(logits):
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def oip(model, shape=(-1, 3, 8, 8), triton=False, largest=8):
    """Like MLServer or, with `triton`, a server that takes binary tensors alone and limits the batch."""

    def app(request):
        if request.method == "GET":
            pages = {"/v2/models/m": {"inputs": [{"name": "x", "datatype": "FP32", "shape": shape}]}}
            if triton:
                pages["/v2"] = {"extensions": ["binary_tensor_data", "model_configuration"]}
                pages["/v2/models/m/config"] = {"max_batch_size": largest}
            return pages.get(request.path, Reply({"error": "not found"}, 404))
        assert request.path == "/v2/models/m/infer"
        length = int(request.headers["Inference-Header-Content-Length"]) if triton else len(request.body)
        (tensor,) = json.loads(request.body[:length])["inputs"]
        assert (tensor["name"], tensor["datatype"]) == ("x", "FP32")
        batch = np.frombuffer(request.body[length:], "<f4") if triton else np.array(tensor["data"], np.float32)
        batch = batch.reshape(tensor["shape"])
        if triton and len(batch) > largest:
            return Reply({"error": f"inference request batch-size must be <= {largest} for 'm'"}, 400)
        logits = model(batch.transpose(0, 3, 1, 2) if shape[-1] == 3 else batch.reshape(-1, 3, 8, 8))
        arrays = {"label": ("INT64", logits.argmax(1)), "logits": ("FP32", logits.astype("<f4"))}
        outputs = [
            {"name": name, "datatype": datatype, "shape": array.shape}
            | ({"parameters": {"binary_data_size": array.nbytes}} if triton else {"data": array.tolist()})
            for name, (datatype, array) in arrays.items()
        ]
        header = json.dumps({"outputs": outputs}).replace("NaN", "null").encode()
        if not triton:
            return Reply(header)
        raw = b"".join(array.tobytes() for _, array in arrays.values())
        return Reply(header + raw, headers={"Inference-Header-Content-Length": len(header)})

    return app


def tensorflow(model, largest=64):
    dims = [{"size": size} for size in ("-1", "8", "8", "3")]
    signature = {"serving_default": {"inputs": {"x": {"dtype": "DT_FLOAT", "tensor_shape": {"dim": dims}}}}}

    def app(request):
        if request.path == "/v1/models/m/metadata":
            return {"metadata": {"signature_def": {"signature_def": signature}}}
        batch = np.array(json.loads(request.body)["instances"], np.float32)
        if len(batch) > largest:
            return Reply({"error": f"Task size {len(batch)} is larger than maximum input batch size {largest}"}, 400)
        rows = softmax(model(batch.transpose(0, 3, 1, 2)))
        return {"predictions": [{"classes": int(row.argmax()), "probabilities": row.tolist()} for row in rows]}

    return app


def lists(model, key):
    """MLflow with `inputs`, or KServe v1 with `instances`. A model's exception is a 400."""

    def app(request):
        if request.method == "GET":
            return Reply(b"<html>Not found</html>", 404)
        try:
            return {"predictions": model(np.array(json.loads(request.body)[key], np.float32)).tolist()}
        except ArithmeticError as error:
            return Reply({"error_code": "BAD_REQUEST", "message": str(error)}, 400)

    return app


def upload(model, write):
    """`write` turns the classes and their probabilities, best first, into the reply."""

    def app(request):
        picture = Image.open(io.BytesIO(request.body[request.body.index(b"\x89PNG") :]))
        shares = softmax(model(np.asarray(picture).transpose(2, 0, 1)[None].astype(np.float32) / 255))[0]
        return write([(NAMES[index], float(shares[index])) for index in np.argsort(-shares)])

    return app


def torchserve(model):
    return upload(model, lambda ranked: dict(ranked[:3]))


def hugging_face(model):
    return upload(model, lambda ranked: [{"label": name, "score": score} for name, score in ranked[:2]])
