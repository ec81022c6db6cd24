"""What the oracle needs to know of a model that is reached over a network."""

import logging
import random
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from typing import Any

from numpy.typing import NDArray

from feint.errors import ModelError
from feint.targets.base import Target
from feint.targets.http.options import USUAL_RETRIES, ServerOptions
from feint.threat import Pixels

FIRST_BACKOFF = 0.05
LONGEST_BACKOFF = 30
LONGEST_RETRY_AFTER = 300
"""A server that asks for a longer pause ends the audit, which can be resumed."""
RETRIES_FOR_A_COLD_START = 20
"""At the longest backoff, about nine minutes."""


class Remedy(Enum):
    RETRY = auto()
    SHRINK = auto()
    """The batch is too large."""
    ISOLATE = auto()
    """The server failed on something in the request: perhaps the batch size, perhaps one image."""
    REJECTED = auto()
    """The server declined an image in the request."""
    NONE = auto()


class RequestFailed(ModelError):
    """`reached` is false only when the images certainly did not get to the model."""

    def __init__(
        self, message: str, remedy: Remedy, *, reached: bool = True, retry_after: float = 0, starting: bool = False
    ) -> None:
        super().__init__(message)
        self.remedy, self.reached, self.retry_after = remedy, reached, retry_after
        self.starting = starting
        """Whether the server may still be loading its model."""


class Remote(Target):
    """A model that is asked one request at a time, from several threads."""

    server: ServerOptions
    protocol: str
    classes: int | None = None
    """Needed where a reply names only the top classes."""
    answers_by_name = False

    @abstractmethod
    def exchange(self, pixels: Pixels, turn: AbstractContextManager[None]) -> NDArray[Any]:
        """`predict` as one request, which raises RequestFailed rather than retry.

        Only the trip itself is made inside `turn`, so that no connection waits for encoding or decoding.
        """

    def predict(self, pixels: Pixels) -> NDArray[Any]:
        return self.exchange(pixels, nullcontext())


def pause_before_retry(failure: RequestFailed, failures: int, retries: int) -> float:
    """The seconds to wait, unless the retries are used up. Whoever lowers `retries` does not wait for a cold start."""
    waits = failure.starting and retries >= USUAL_RETRIES
    if failures > retries + waits * RETRIES_FOR_A_COLD_START:
        raise ModelError(f"{failure} (tried {failures} times)") from failure
    if waits and failures == USUAL_RETRIES - 1:
        logging.getLogger(__name__).warning("%s. Waiting up to ten minutes, in case it is starting.", failure)
    return backoff(failures, failure.retry_after)


def backoff(failures: int, retry_after: float) -> float:
    """The seconds to wait after a request's latest failure."""
    pause = min(LONGEST_BACKOFF, FIRST_BACKOFF * 3.0 ** min(failures - 1, 20))
    return max(retry_after, pause * random.SystemRandom().uniform(0.75, 1))
