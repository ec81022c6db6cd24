"""Requests to one host, and what each kind of failure means."""

import json
import re
import ssl
import time
import zlib
from contextlib import closing, suppress
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple

import httpx

from feint.errors import InputError
from feint.redaction import public_url
from feint.targets.http.credentials import Credentials
from feint.targets.http.options import TOKEN_VARIABLE, ServerOptions
from feint.targets.http.remote import LONGEST_RETRY_AFTER, Remedy, RequestFailed, pause_before_retry

LARGEST_REPLY = 64 * 2**20
_EXCERPT = 180
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
# Under the 5 s after which uvicorn closes an idle connection, which would race with a new request.
_KEEP_ALIVE = httpx.Limits(keepalive_expiry=3)
# Triton and TensorFlow Serving refuse a large batch with a 400, before the model runs.
_TOO_LARGE = re.compile(rb"batch-size must be <=|larger than maximum input batch size|exceeds the maximum allowed")
# TensorFlow Serving answers 429 when the model runs out of memory, and the others 400 or 5xx.
_OUT_OF_MEMORY = re.compile(rb"\bOOM\b|out of memory|OutOfMemory|failed to allocate memory", re.IGNORECASE)
_LOADING = re.compile(
    rb"(currently|still) loading|is (loading|starting|initiali[sz]ing)|not ready|scaled to zero", re.I
)
# What gateways answer while they start a server that was scaled to zero.
_BEFORE_A_START = (429, 502, 503, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)


class Reply(NamedTuple):
    headers: httpx.Headers
    body: bytes


class Client:
    """Uses httpx's bare transports, which follow no redirect, use no proxy, keep no cookie and log no URL."""

    def __init__(self, url: str, server: ServerOptions) -> None:
        try:
            self.url = httpx.URL(url)
            valid = self.url.scheme in ("http", "https") and self.url.host and (self.url.port or 0) < 2**16
        except httpx.InvalidURL, ValueError:
            valid = False
        if not valid:
            raise InputError("the model's URL is not valid; percent-encode any /, ?, # or @ in its password")
        self.name = public_url(url)
        self.credentials = Credentials(self.url, server)
        self.url = self.url.copy_with(userinfo=b"", fragment=None)
        self._server = server
        self._tls = _tls_context(self.url, server)
        self._headers = {"user-agent": f"feint/{version('feint')}", "accept-encoding": "identity"}
        # A transport for each connection: a shared pool polls every idle socket on every request.
        self._idle: list[httpx.HTTPTransport] = []
        self._connected = self._has_predicted = False

    def build(self, url: httpx.URL, headers: dict[str, str], method: str = "POST", **body: Any) -> httpx.Request:
        limits = {"timeout": httpx.Timeout(self._server.timeout).as_dict()}
        headers = self._headers | headers | self.credentials.headers
        return httpx.Request(method, url, headers=headers, extensions=limits, **body)

    def describe(self, path: str) -> Any:
        """The JSON at `path` on the same host, or None where the server offers none."""
        failures = 0
        while True:
            try:
                return json.loads(self.send(self.build(self.url.copy_with(path=path), {}, "GET")).body)
            except ValueError, RecursionError:
                return None
            except RequestFailed as failure:
                failures += 1
                if self._connected and failure.remedy != Remedy.RETRY:
                    return None
                if failure.remedy != Remedy.RETRY:
                    raise
                time.sleep(pause_before_retry(failure, failures, self._server.retries))

    def excerpt(self, body: bytes) -> str:
        """What the server said, fit for a terminal. MLflow puts the cause after the whole input, so keep both ends."""
        text = self.credentials.hide(body.decode(errors="replace"))
        if len(text) > 2 * _EXCERPT:
            text = f"{text[:_EXCERPT]} … {text[-_EXCERPT:]}"
        return " ".join("".join(char if char.isprintable() else " " for char in text).split())

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def send(self, request: httpx.Request, *, can_shrink: bool = False) -> Reply:
        try:
            transport = self._idle.pop()
        except IndexError:
            transport = httpx.HTTPTransport(verify=self._tls, trust_env=False, limits=_KEEP_ALIVE)
        try:
            with closing(transport.handle_request(request)) as response:
                self._connected = True
                content = self._read(response, time.monotonic() + self._server.timeout)
        except httpx.TransportError as error:
            raise self._broken(error) from None
        finally:
            self._idle.append(transport)
        if not response.is_success:
            raise self._refused(response, content, can_shrink)
        self._has_predicted |= request.method == "POST"
        return Reply(response.headers, content)

    def _read(self, response: httpx.Response, deadline: float) -> bytes:
        content = bytearray()
        for chunk in response.iter_raw():
            content += chunk
            self._check_size(content)
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the reply is too slow")
        return self._unpacked(bytes(content), response.headers.get("content-encoding", "").strip().lower())

    def _unpacked(self, content: bytes, encoding: str) -> bytes:
        """Some gateways compress though they are asked not to. httpx would unpack a reply of any size."""
        if not content or encoding not in ("gzip", "x-gzip", "deflate", "br", "zstd"):
            return content
        try:
            content = zlib.decompressobj(_GZIP_OR_ZLIB).decompress(content, LARGEST_REPLY + 1)
        except zlib.error:
            raise RequestFailed(
                f"{self.name} sent a reply in {encoding} that feint cannot unpack", Remedy.NONE
            ) from None
        self._check_size(content)
        return content

    def _check_size(self, content: bytes | bytearray) -> None:
        if len(content) > LARGEST_REPLY:
            raise RequestFailed(f"{self.name} sent a reply of over {LARGEST_REPLY >> 20} MiB", Remedy.NONE)

    def _broken(self, error: httpx.TransportError) -> RequestFailed:
        reason = self.excerpt(str(error).encode()) or type(error).__name__
        if not isinstance(error, _NEVER_SENT):
            self._connected = True
            return RequestFailed(f"{self.name} did not answer: {reason}", Remedy.RETRY)
        hint = ""
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            mismatch = "; it must name this host, be in date, and be signed by an authority in the given bundle"
            hint = mismatch if self._server.ca_bundle else "; give a private authority with --ca-bundle"
        # A server that was never there is more likely a typing error than an outage worth waiting out.
        remedy = Remedy.RETRY if self._connected else Remedy.NONE
        return RequestFailed(f"cannot connect to {self.name}: {reason}{hint}", remedy, reached=False)

    def _refused(self, response: httpx.Response, content: bytes, can_shrink: bool) -> RequestFailed:
        status = response.status_code
        message = f"{self.name} answered HTTP {status}: {self.excerpt(content) or 'no reason given'}"
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE or (status == 400 and _TOO_LARGE.search(content)):
            return RequestFailed(message, Remedy.SHRINK, reached=False)
        if (status in (400, 429) or status >= 500) and _OUT_OF_MEMORY.search(content):
            return RequestFailed(message, Remedy.SHRINK if can_shrink else Remedy.RETRY)
        loading = status in (400, *_BEFORE_A_START) and bool(_LOADING.search(content))
        if status in (400, 422) and not loading:
            return RequestFailed(message, Remedy.ISOLATE if status == 400 else Remedy.REJECTED)
        if loading or status in (408, 429) or (status >= 500 and status != HTTPStatus.NOT_IMPLEMENTED):
            pause = _retry_after(response.headers.get("retry-after", ""))
            if pause > LONGEST_RETRY_AFTER:
                return RequestFailed(
                    f"{message}; it asks for a pause of {pause:.0f} s", Remedy.NONE, reached=status != 429
                )
            # A 503 is not proof of a refusal at the door: TorchServe sends it when a worker crashes.
            reached = status != 429 and not (loading and not self._has_predicted)
            starting = loading or (status in _BEFORE_A_START and not self._has_predicted)
            return RequestFailed(message, Remedy.RETRY, reached=reached, retry_after=pause, starting=starting)
        if status in (401, 403):
            message += f"; put a token in {TOKEN_VARIABLE}, or use --header"
        elif status == HTTPStatus.UNSUPPORTED_MEDIA_TYPE and self._server.jpeg_quality is None:
            message += "; if it takes only JPEG files, pass --upload jpeg:90"
        elif status < 400:
            message += "; redirects are not followed, so give the final URL"
        return RequestFailed(message, Remedy.NONE, reached=status not in (301, 307, 308, 401, 403, 404, 405, 415))


def _retry_after(written: str) -> float:
    """Seconds, or a date."""
    if re.fullmatch(r"\d+(\.\d+)?", written):
        return float(written)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(written):
            return mktime_tz(date) - time.time()
    return 0


def _tls_context(url: httpx.URL, server: ServerOptions) -> ssl.SSLContext:
    if server.ca_bundle is None:
        # Loading the usual authorities takes a while, and plain HTTP has no use for them.
        return httpx.create_ssl_context() if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context = ssl.create_default_context(cafile=server.ca_bundle)
    except OSError as error:
        raise InputError(f"--ca-bundle {server.ca_bundle} is not a readable PEM file: {error}") from None
    # This default flag rejects an authority without a key usage, as `openssl req -x509` makes them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
