"""Secret headers from the environment, and keeping secrets out of messages."""

import base64
import json
import os
import re
from html.entities import html5
from urllib.parse import unquote, unquote_plus

import httpx

from feint.errors import InputError
from feint.targets.http.options import TOKEN_VARIABLE, ServerOptions

_SHORTEST_SECRET = 4  # hiding `?v=2` would garble every message
_VALUES = re.compile(r'=\s*"?([^;,"\s]+)')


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
        values = self.headers.values()
        # A cookie is `name=value; name=value`, and a server may repeat one value alone.
        words = [word for value in values for word in (*value.split(), *_VALUES.findall(value))]
        secrets = {*words, url.username, url.password, *queried, *map(unquote_plus, queried)} - {"Bearer", "Basic"}
        secrets |= set(map(unquote, secrets))
        long_enough = sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)
        self._patterns = ["".join(map(_any_spelling, secret)) for secret in long_enough]

    def hide(self, text: str) -> str:
        """Servers echo what they were sent, so everything that they say passes through here."""
        for pattern in self._patterns:
            text = re.sub(pattern, "***", text)
        return text


def _any_spelling(character: str) -> str:
    """A pattern for the character as it is, or as a URL, JSON or HTML escapes it."""
    if character.isascii() and character.isalnum():
        return character
    code, percents = ord(character), "".join(f"%(25)?{byte:02x}" for byte in character.encode())
    names = "|".join(name for name, meaning in html5.items() if meaning == character and name.endswith(";"))
    entity = f"(&(amp;)?|\\\\u0026)(#0*{code};|#x0*{code:x};{'|' if names else ''}{names})"
    in_json = re.escape(json.dumps(character)[1:-1])
    plus = r"|\+" if character == " " else ""
    return rf"(?i:{entity}|{percents}|\\u{code:04x}|{in_json}|\\?{re.escape(character)}{plus})"


def _from_environment(variable: str, header: str) -> str:
    # Neither message names the variable, in case the secret itself was typed in its place.
    value = os.environ.get(variable, "").strip()
    if not value:
        raise InputError(f"the environment variable named for the {header} header is not set")
    if not re.fullmatch(r"[ -~]+", value):
        raise InputError(f"the value for the {header} header has a line break or a character outside ASCII")
    return value
