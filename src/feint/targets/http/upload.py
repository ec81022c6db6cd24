"""Endpoints that take one image file: TorchServe, Hugging Face, a team's own."""

import json
from typing import Any

import httpx
from numpy.typing import NDArray

from feint.errors import InputError
from feint.images import Shape
from feint.images.pipeline import encode
from feint.targets.http.client import Reply
from feint.targets.http.replies import follow
from feint.targets.http.served import Served
from feint.threat import Pixels


class ImageUpload(Served):
    protocol = "image"
    batch_size = 1
    answers_by_name = takes_files = True

    def prepare(self, shape: Shape) -> None:
        options = self._options
        if options.layout or options.sets_preprocessing:
            raise InputError(
                f"{self.name} is sent image files, so --layout, --scale, --mean, --std and --channel-order do not"
                " apply; if it takes tensors, give its --protocol"
            )

    def _request(self, pixels: Pixels) -> httpx.Request:
        quality, headers = self.server.jpeg_quality, {"accept": "application/json"}
        name, kind = ("image.png", "image/png") if quality is None else ("image.jpg", "image/jpeg")
        file = encode(pixels[0], quality)
        if field := self.server.form_field:
            return self._client.build(self._url, headers, files={field: (name, file, kind)})
        return self._client.build(self._url, headers | {"content-type": kind}, content=file)

    def _output(self, reply: Reply, count: int) -> NDArray[Any]:
        answer = json.loads(reply.body)
        if isinstance(answer, dict) and (answer.keys() <= {"error", "detail", "message"} or answer.get("error")):
            raise ValueError
        return self._read([follow(answer, self._options.output or "")])
