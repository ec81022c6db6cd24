"""Endpoints that take one image file: TorchServe, Hugging Face, a team's own."""

import json
from typing import Any

import httpx
from numpy.typing import NDArray

from feint.errors import InputError
from feint.images import Shape
from feint.targets.http.client import Reply
from feint.targets.http.replies import follow
from feint.targets.http.served import Served, encode_png
from feint.threat import Pixels


class ImageUpload(Served):
    protocol = "image"
    batch_size = 1
    answers_by_name = True

    def prepare(self, shape: Shape) -> None:
        options = self._options
        if options.layout or options.sets_preprocessing:
            raise InputError(
                f"{self.name} is sent PNG files, so --layout, --scale, --mean, --std and --channel-order do not"
                " apply; if it takes tensors, give its --protocol"
            )

    def _request(self, pixels: Pixels) -> httpx.Request:
        png, headers = encode_png(pixels[0]), {"accept": "application/json"}
        if field := self.server.form_field:
            return self._client.build(self._url, headers, files={field: ("image.png", png, "image/png")})
        return self._client.build(self._url, headers | {"content-type": "image/png"}, content=png)

    def _output(self, reply: Reply, count: int) -> NDArray[Any]:
        answer = json.loads(reply.body)
        if isinstance(answer, dict) and (answer.keys() <= {"error", "detail", "message"} or answer.get("error")):
            raise ValueError
        return self._read([follow(answer, self._options.output or "")])
