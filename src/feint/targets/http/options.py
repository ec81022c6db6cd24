"""What the user says about a server."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from feint.errors import InputError
from feint.images.pipeline import parse_upload

PROTOCOLS = ("oip", "oip-json", "oip-binary", "v1", "mlflow", "image")
TOKEN_VARIABLE = "FEINT_TOKEN"
MOST_CONCURRENT = 256
USUAL_RETRIES = 8


@dataclass(frozen=True)
class ServerOptions:
    protocol: str | None = None
    """One of PROTOCOLS. None recognises it from the URL."""
    concurrency: int = 16
    rate: float | None = None
    """The most requests a second."""
    timeout: float = 60
    retries: int = USUAL_RETRIES
    headers: Mapping[str, str] = field(default_factory=dict)
    """Each header's name, and the environment variable that holds its value."""
    ca_bundle: str | Path | None = None
    form_field: str | None = None
    """Upload an image as this field of a multipart form, rather than as the whole body."""
    abstain: str | None = None
    """The label with which the server declines to classify an image."""
    upload: str | None = None
    """The file format for an image endpoint: `png` or `jpeg:Q`."""

    @property
    def jpeg_quality(self) -> int | None:
        return parse_upload(self.upload)

    def __post_init__(self) -> None:
        parse_upload(self.upload)
        wanted = {
            f"--protocol is one of {', '.join(PROTOCOLS)}": self.protocol in (None, *PROTOCOLS),
            f"--concurrency is from 1 to {MOST_CONCURRENT}": 1 <= self.concurrency <= MOST_CONCURRENT,
            "--rate is a number of requests a second, above 0": self.rate is None or 0 < self.rate < math.inf,
            "--timeout is a number of seconds, above 0 and up to 86400": 0 < self.timeout <= 86400,
            "--retries is a whole number from 0": self.retries >= 0,
            "--header is NAME=VARIABLE, a header's name and the environment variable that holds its value": all(
                re.fullmatch(r"[\w-]+", name, re.ASCII) and re.fullmatch(r"\w+", variable)
                for name, variable in self.headers.items()
            ),
        }
        for rule, kept in wanted.items():
            if not kept:
                raise InputError(rule)


def is_url(model: object) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))
