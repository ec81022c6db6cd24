"""Servers that take nested lists and return `predictions`: TensorFlow Serving, KServe v1 and MLflow."""

import base64
import json
from contextlib import suppress
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray

from feint.images.pipeline import encode
from feint.targets.base import ModelOptions
from feint.targets.http.client import Client, Reply
from feint.targets.http.options import ServerOptions
from feint.targets.http.replies import follow
from feint.targets.http.served import JSON, MALFORMED
from feint.targets.http.tensors import DeclaredInput, TensorServer, only_input, to_json
from feint.threat import Pixels

_TENSORFLOW_DTYPES = {"DT_UINT8": np.uint8, "DT_INT32": np.int32, "DT_INT64": np.int64, "DT_STRING": np.bytes_}


class Mlflow(TensorServer):
    protocol, _key = "mlflow", "inputs"

    def __init__(self, client: Client, options: ModelOptions, server: ServerOptions) -> None:
        super().__init__(client, options, server)
        self._declare(self._describe_input())

    def _describe_input(self) -> DeclaredInput:
        return DeclaredInput()

    def _request(self, pixels: Pixels) -> httpx.Request:
        if self._declared.takes_files:
            batch: Any = [{"b64": base64.b64encode(encode(image)).decode()} for image in pixels]
        else:
            batch = self._tensor(pixels)
        return self._client.build(self._url, JSON, content=to_json({self._key: batch}))

    def _output(self, reply: Reply, count: int) -> NDArray[Any]:
        answer, path = json.loads(reply.body), self._options.output
        # MLflow before 2.0 sends the list alone.
        predictions = answer if isinstance(answer, list) else answer["predictions"]
        if isinstance(predictions, dict):
            predictions = [dict(zip(predictions, row, strict=True)) for row in zip(*predictions.values(), strict=True)]
        if not isinstance(predictions, list):
            raise TypeError
        return self._read([follow(prediction, path or "") for prediction in predictions])


class PredictV1(Mlflow):
    protocol, _key = "v1", "instances"

    def _describe_input(self) -> DeclaredInput:
        """TensorFlow Serving publishes a signature. KServe does not."""
        with suppress(*MALFORMED):
            metadata = self._client.describe(f"{self._url.path.removesuffix(':predict')}/metadata")["metadata"]
            inputs = metadata["signature_def"]["signature_def"]["serving_default"]["inputs"]
            described = only_input(self.name, list(inputs.values()))
            shape = tuple(int(dim["size"]) for dim in described["tensor_shape"]["dim"])
            return DeclaredInput(dtype=_TENSORFLOW_DTYPES.get(described["dtype"], np.float32), shape=shape)
        return DeclaredInput()
