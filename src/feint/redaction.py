"""Keeping a URL's user, password and query out of messages and records, however the URL was mistyped."""

import os
import re
from collections.abc import Iterable

_START = re.compile(r"\s*(--[\w-]+=)?\s*([\w+.-]*:?//+|(?!hf:|timm:)[a-z]{2,}:/|https?[:/](?=.*[@?]))?", re.IGNORECASE)
# Without a scheme, only a password or a query marks a URL. `hf:owner/name@main` and `icon@2x.png` have neither.
_SECRET_PART = re.compile(r"^(?!hf:|timm:|[a-z]:[/\\])[^/\\:]*:.*@|^[^/\\]+@[^/\\]+(/|:\d)|[?&][^/\\]*=|/.*\?", re.I)
_HOST = re.compile(r"(\[[^]]*\]|[^:/?#@]+)(:\d*)?(?=[/?#]|$)")


def public_url(url: str) -> str:
    """Without the user, password, query and fragment, which may be secrets."""
    start, rest = _split(url)
    # A password may hold any character, so the host is the first thing after an @ that can be one.
    user = re.match(r"[^/?#]*@", rest)
    if user or not _HOST.match(rest):
        rest = rest[user.end() :] if user and _HOST.match(rest, user.end()) else rest.rpartition("@")[2]
    return start + re.split(r"[?#&]", rest)[0]


def without_secrets(word: str) -> str:
    """A word of a command, as `public_url` if it looks like a URL and otherwise as it is."""
    start, rest = _split(word)
    has_scheme = start.endswith(("/", ":"))
    return public_url(word) if has_scheme or (_SECRET_PART.search(rest) and not os.path.lexists(rest)) else word


def hide_arguments(text: str, arguments: Iterable[str]) -> str:
    """For messages that repeat an argument as it is, quoted, or as a path."""
    for argument in arguments:
        word = re.sub(r"^--[\w-]+=", "", argument)
        if (public := without_secrets(word)) != word:
            for spelling in (word, repr(word)[1:-1], os.path.normpath(word), " ".join(word.split())):
                text = text.replace(spelling, public)
    return text


def _split(word: str) -> tuple[str, str]:
    start = _START.match(word)
    assert start
    return word[: start.end()], word[start.end() :]
