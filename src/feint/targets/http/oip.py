"""The Open Inference Protocol v2 of Triton, KServe and MLServer, with its binary extension."""

import base64
import json
import re
import struct
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray

from feint.errors import InputError
from feint.images.pipeline import encode
from feint.targets.base import ModelOptions
from feint.targets.choice import OutputChoice
from feint.targets.http.client import Client, Reply
from feint.targets.http.options import ServerOptions
from feint.targets.http.replies import Unreadable, choose_output
from feint.targets.http.served import JSON, MALFORMED
from feint.targets.http.tensors import DeclaredInput, TensorServer, only_input, to_json
from feint.threat import Pixels

MODEL_PATH = re.compile(r"(?P<model>(?P<root>.*/v2)/models/[^/]+(?:/versions/[^/]+)?)(?:/infer)?/?")
_HEADER_LENGTH = "inference-header-content-length"
_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BYTES": np.dtype(bytes),
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}
_LENGTH = struct.Struct("<I")


class OpenInference(TensorServer):
    _takes_file_bytes = False

    def __init__(self, client: Client, options: ModelOptions, server: ServerOptions) -> None:
        super().__init__(client, options, server)
        self._binary, self._datatype, declared = server.protocol == "oip-binary", "FP32", DeclaredInput()
        if paths := MODEL_PATH.fullmatch(client.url.path):
            self._url = client.url.copy_with(path=f"{paths['model']}/infer")
            with suppress(*MALFORMED):
                declared = self._describe_input(paths["model"])
            extensions = []
            with suppress(*MALFORMED):
                extensions = list(client.describe(paths["root"])["extensions"])
            self._binary |= "binary_tensor_data" in extensions and server.protocol != "oip-json"
            if "model_configuration" in extensions:
                with suppress(*MALFORMED):
                    largest = int(client.describe(f"{paths['model']}/config")["max_batch_size"])
                    self.batch_size = min(self.batch_size, largest or self.batch_size)
        self.protocol = "oip-binary" if self._binary else "oip-json"
        if self._binary:
            self._bytes_per_value = np.dtype(declared.dtype).itemsize or 1
        self._declare(declared)

    def _describe_input(self, path: str) -> DeclaredInput:
        described = only_input(self.name, self._client.describe(path)["inputs"])
        if described["datatype"] not in _DTYPES.keys() - {"BOOL", "INT8"}:
            raise InputError(f"{self.name} takes {described['datatype']!r}, which cannot hold 8-bit images")
        shape = tuple(map(int, described["shape"]))
        declared = DeclaredInput(str(described["name"]), _DTYPES[described["datatype"]], shape)
        self._datatype = described["datatype"]
        # An ensemble that decodes images itself takes a file's bytes, of any length.
        if self._datatype == "UINT8" and shape in ((-1,), (-1, -1), (1, -1)) and not self._options.layout:
            self._takes_file_bytes, self.batch_size = True, 1
            return replace(declared, dtype=_DTYPES["BYTES"])
        return declared

    def _request(self, pixels: Pixels) -> httpx.Request:
        declared = self._declared
        tensor: dict[str, Any] = {"name": declared.name, "datatype": self._datatype}
        data: Any
        if self._takes_file_bytes:
            raw = encode(pixels[0])
            tensor["shape"], data = [*(1 for _ in declared.shape[1:]), len(raw)], np.frombuffer(raw, np.uint8)
        elif declared.takes_files:
            files = [encode(image) for image in pixels]
            tensor["shape"] = [len(files), *(1 for _ in declared.shape[1:])]
            raw = b"".join(_LENGTH.pack(len(file)) + file for file in files)
            data = [base64.b64encode(file).decode() for file in files]
        else:
            batch = self._tensor(pixels)
            tensor["shape"] = batch.shape if declared.batched else batch.shape[1:]
            raw, data = batch.tobytes(), batch.ravel()
        if not self._binary:
            return self._client.build(self._url, JSON, content=to_json({"inputs": [tensor | {"data": data}]}))
        tensor["parameters"] = {"binary_data_size": len(raw)}
        header = to_json({"inputs": [tensor], "parameters": {"binary_data_output": True}})
        headers = {"content-type": "application/octet-stream", _HEADER_LENGTH: str(len(header))}
        return self._client.build(self._url, headers, content=header + raw)

    def _output(self, reply: Reply, count: int) -> NDArray[Any]:
        offset = int(reply.headers.get(_HEADER_LENGTH, len(reply.body)))
        outputs = {}
        for tensor in json.loads(reply.body[:offset])["outputs"]:
            size = (tensor.get("parameters") or {}).get("binary_data_size")
            raw = None if size is None else reply.body[offset : (offset := offset + size)]
            values = _values(tensor, raw).reshape(tensor["shape"])
            # A model without a batch axis answers without one.
            outputs[tensor["name"]] = values[None] if count == 1 and values.shape[:1] != (1,) else values
        choice = OutputChoice.parse(self._options.output, self.class_names, outputs)
        name = choice.output or choose_output(outputs)
        if name not in outputs:
            raise Unreadable(f"it has no output {name!r}, only {', '.join(outputs)}")
        if choice.tag:
            return choice.column_of(outputs[name].reshape(count, -1))
        labels = [values for values in outputs.values() if values.size == count and values.dtype.kind in "iO"]
        if len(labels) == 1 and outputs[name].size > count and not self._options.output:
            rows = zip(labels[0].ravel().tolist(), outputs[name].reshape(count, -1).tolist(), strict=True)
            return self._read([{"label": label, "scores": scores} for label, scores in rows])
        return self._read(outputs[name].tolist()) if outputs[name].dtype.kind == "O" else outputs[name]


def _values(tensor: dict[str, Any], raw: bytes | None) -> NDArray[Any]:
    if tensor["datatype"] not in _DTYPES:
        raise Unreadable(f"its output is of type {tensor['datatype']!r}")
    dtype = _DTYPES[tensor["datatype"]]
    if dtype.kind == "S":
        return np.array(tensor["data"] if raw is None else _strings(raw), object)
    if raw is not None:
        return np.frombuffer(raw, dtype)
    # Through floats, so that null becomes NaN whatever the type.
    values = np.array(tensor["data"], float)
    return values if dtype.kind == "f" or (values != values.round()).any() else values.astype(np.int64)


def _strings(raw: bytes) -> list[str]:
    strings, end = [], 0
    while end < len(raw):
        start = end + _LENGTH.size
        end = start + int.from_bytes(raw[end:start], "little")
        strings.append(raw[start:end].decode())
    return strings
