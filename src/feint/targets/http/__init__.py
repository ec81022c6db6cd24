"""Models behind a URL. httpx is imported only when one is opened."""

from feint.redaction import public_url
from feint.targets.base import ModelOptions, Target
from feint.targets.http.options import ServerOptions, is_url
from feint.targets.http.remote import Remedy, Remote, RequestFailed, backoff, pause_before_retry

__all__ = [
    "Remedy",
    "Remote",
    "RequestFailed",
    "ServerOptions",
    "backoff",
    "is_url",
    "open_server",
    "pause_before_retry",
    "public_url",
]


def open_server(url: str, options: ModelOptions, server: ServerOptions | None = None) -> Target:
    """Reads the server's metadata, where its protocol has any. Sends no image."""
    from feint.targets.http.protocols import connect

    return connect(url, options, server or ServerOptions())
