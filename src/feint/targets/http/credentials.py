"""Secret headers from the environment, and keeping secrets out of messages."""

import base64
import json
import os
import re
from urllib.parse import quote, unquote_plus

import httpx

from feint.errors import InputError
from feint.targets.http.options import TOKEN_VARIABLE, ServerOptions

_SHORTEST_SECRET = 4  # hiding `?v=2` would garble every message


class Credentials:
    def __init__(self, url: httpx.URL, server: ServerOptions) -> None:
        self.headers: dict[str, str] = {}
        if url.userinfo:
            pair = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            self.headers["authorization"] = f"Basic {pair}"
        elif os.environ.get(TOKEN_VARIABLE):
            self.headers["authorization"] = f"Bearer {_from_environment(TOKEN_VARIABLE, 'Authorization')}"
        self.headers |= {name.lower(): _from_environment(variable, name) for name, variable in server.headers.items()}

        queried = [part.split("=", 1)[-1] for part in url.query.decode().split("&")]
        words = [word for value in self.headers.values() for word in value.split()]
        secrets = {*words, url.username, url.password, *queried, *map(unquote_plus, queried)} - {"Bearer", "Basic"}
        spellings = {
            spelling
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in (secret, quote(secret, safe=""), json.dumps(secret)[1:-1], secret.replace("/", r"\/"))
        }
        self._spellings = sorted(spellings, key=len, reverse=True)

    def hide(self, text: str) -> str:
        """Servers echo what they were sent, so everything that they say passes through here."""
        for spelling in self._spellings:
            text = text.replace(spelling, "***")
        return text


def _from_environment(variable: str, header: str) -> str:
    # Neither message names the variable, in case the secret itself was typed in its place.
    value = os.environ.get(variable, "").strip()
    if not value:
        raise InputError(f"the environment variable named for the {header} header is not set")
    if not re.fullmatch(r"[ -~]+", value):
        raise InputError(f"the value for the {header} header has a line break or a character outside ASCII")
    return value
