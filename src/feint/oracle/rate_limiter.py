"""How many requests a server is sent at once, and when."""

import time

from feint.targets.http import ServerOptions

_SUCCESSES_TO_WIDEN = 50


class RateLimiter:
    """Narrows by one request at each failure and widens slowly, so it finds what a server can take."""

    def __init__(self, server: ServerOptions) -> None:
        self._widest, self._gap = server.concurrency, 1 / server.rate if server.rate else 0
        self._width = float(server.concurrency)
        self._not_before = 0.0
        # Until the server has answered, and after any failure, one request goes at a time.
        self._trusted = False

    @property
    def outstanding(self) -> int:
        """The requests that may be reserved at once."""
        if not self._trusted:
            return 1
        # At full width a second request waits behind each, so that no connection idles while the journal is written.
        return 2 * self._widest if self._width == self._widest and not self._gap else int(self._width)

    @property
    def wait(self) -> float:
        return max(0, self._not_before - time.monotonic())

    def share(self, images: int) -> int:
        """The images in each request: spread over the connections, unless requests are what is rationed."""
        return images if self._gap else -(-images // int(self._width))

    def sent(self) -> None:
        self.pause(self._gap)

    def pause(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    def succeeded(self) -> None:
        self._trusted, self._width = True, min(self._widest, self._width + 1 / _SUCCESSES_TO_WIDEN)

    def failed(self, *, overloaded: bool) -> None:
        self._trusted, self._width = False, max(1, self._width - overloaded)
