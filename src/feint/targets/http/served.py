"""What all the protocols share: a client, a request for each batch, and a reply that is not trusted."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

import httpx
from numpy.typing import NDArray

from feint.errors import InputError
from feint.images.classes import Tag
from feint.targets.base import ModelOptions
from feint.targets.choice import OutputChoice
from feint.targets.http.client import Client, Reply
from feint.targets.http.options import ServerOptions
from feint.targets.http.remote import Remedy, Remote, RequestFailed
from feint.targets.http.replies import PredictionReader, Unreadable
from feint.threat import Pixels

JSON = {"content-type": "application/json"}
_MOST_FIRST_MALFORMED = 3  # a URL that has never given an answer is probably not a model's
MALFORMED = (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError, RecursionError)
"""What picking apart JSON of an unexpected form raises."""


class Served(Remote):
    def __init__(self, client: Client, options: ModelOptions, server: ServerOptions) -> None:
        self._client, self._options, self.server = client, options, server
        self._url: httpx.URL = client.url
        self._understood, self._malformed = False, 0
        self.name, self.concurrency = client.name, server.concurrency
        self.class_names = list(options.class_names) if options.class_names else None
        # To a server, a number or a bracket in --output is part of a path in its JSON.
        chosen = OutputChoice.parse(
            options.output, None if Tag.names_two_classes(self.class_names) else self.class_names, None
        )
        if chosen.top or (chosen.tag and chosen.tag.name and "[" not in (options.output or "")):
            self.choice, self._options = chosen, replace(options, output=chosen.output)
        self.audited_names = self.choice.tag.class_names if self.choice.tag else self.class_names

    @abstractmethod
    def _request(self, pixels: Pixels) -> httpx.Request: ...

    @abstractmethod
    def _output(self, reply: Reply, count: int) -> NDArray[Any]: ...

    def exchange(self, pixels: Pixels, turn: AbstractContextManager[None]) -> NDArray[Any]:
        request = self._request(pixels)
        with turn:
            reply = self._client.send(request, can_shrink=len(pixels) > 1)
        try:
            output = self._output(reply, len(pixels))
            if len(output) != len(pixels):
                raise ValueError
        except Unreadable as error:
            problem = f"cannot read the reply of {self.name}: {self._client.excerpt(str(error).encode())}"
            if not self._understood:
                raise InputError(problem) from None
            raise RequestFailed(problem, Remedy.RETRY) from None
        except MALFORMED:
            problem = f"{self.name} did not send one answer for each image, but: {self._client.excerpt(reply.body)}"
            self._malformed += 1
            hopeless = not self._understood and self._malformed >= _MOST_FIRST_MALFORMED
            raise RequestFailed(problem, Remedy.NONE if hopeless else Remedy.RETRY) from None
        self._understood = True
        return self.choice.column_of(output) if output.ndim == 2 and output.shape[1] > 1 else output

    def close(self) -> None:
        self._client.close()

    def _read(self, predictions: Sequence[Any]) -> NDArray[Any]:
        return self._reader.read(predictions, strict=not self._understood)

    @cached_property
    def _reader(self) -> PredictionReader:
        return PredictionReader(self.class_names, None if self.choice.tag else self.classes, self.server.abstain)
