"""Secrets in URLs and headers stay out of messages."""

import html
import json
from urllib.parse import quote

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feint
from feint.errors import FeintError
from feint.redaction import hide_arguments, public_url, without_secrets
from feint.targets.http import ServerOptions
from feint.targets.http.credentials import Credentials

STARTS = ["", "htp://", "http:/", "http//", "https:", "//", " http://", "grpc://"]


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize(
    "rest", ["me:hunter2@127.0.0.1:9/m?key=sesame", "me:hunter2@127.0.0.1:9/m.onnx", "127.0.0.1:9/m?sesame"]
)
def test_a_mistyped_url_is_refused_without_its_secrets(start, rest):
    for model, images in ((start + rest, np.zeros((2, 4, 4), np.uint8)), (len, start + rest)):
        with pytest.raises(FeintError) as caught:
            feint.audit(model, images, attack="square")
        assert "hunter2" not in str(caught.value) and "sesame" not in str(caught.value)


@given(st.sampled_from([*STARTS, "http://", "--pool=http://"]), st.text("/?#@:& ", max_size=3))
def test_a_password_may_hold_any_character(start, odd):
    word = f"{start}me:hun{odd}ter2@host:9/v2/m?key=sesame"
    shown = without_secrets(word) + hide_arguments(f"unexpected argument {word!r}", [word])
    assert not any(secret in shown for secret in ("hun", "ter2", "sesame"))


@pytest.mark.parametrize("word", ["icon@2x.png", "hf:owner/name@main", r"C:\a@b\m.onnx", "m.py:net", "8/255", "a=b"])
def test_other_words_are_left_alone(word):
    assert without_secrets(word) == word


def test_the_host_and_path_are_kept():
    assert public_url("https://me:pw@[::1]:8/run/@cf/m?k=a@b#c") == "https://[::1]:8/run/@cf/m"


@pytest.mark.parametrize(
    "spell",
    [
        str,
        html.escape,
        json.dumps,
        lambda secret: quote(secret, safe=""),
        lambda secret: "".join(char if char.isalnum() else f"&#{ord(char)};" for char in secret),
        lambda secret: "".join(char if char.isalnum() else f"\\u{ord(char):04X}" for char in secret),
    ],
)
def test_what_a_server_repeats_is_hidden_however_it_is_escaped(spell, monkeypatch):
    key, cookie = "sesame<&'+/=sesame", "biscuit+/=="
    monkeypatch.setenv("KEY", key)
    monkeypatch.setenv("COOKIE", f"theme=x; session={cookie}; other=1")
    credentials = Credentials(httpx.URL("http://host"), ServerOptions(headers={"X-Key": "KEY", "Cookie": "COOKIE"}))
    assert credentials.hide(f"bad {spell(key)} or {spell(cookie)}").replace('"', "") == "bad *** or ***"
