"""The templates, and what keeps users' text from becoming markup in them."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple, cast

import jinja2
from markupsafe import Markup, escape

from feint.report import terms, text


class Asset(NamedTuple):
    """A style sheet or script to inline, and the hash by which the page's policy admits it."""

    source: Markup
    hash: str


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def macro(template: str, name: str) -> Callable[..., Markup]:
    return cast(Callable[..., Markup], getattr(_environment().get_template(template).module, name))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("feint.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "class_name": lambda label, result: text.clipped(result.class_name(label)),
        "clipped": text.clipped,
        "counted": text.counted,
        "distance": text.distance,
        "outcome_name": terms.outcome_name,
        "percent": text.percent,
        "thousands": "{:,}".format,
        "with_options": _with_options,
    }
    environment.globals |= {
        "style": _asset("page.css", "opening.css", "charts.css", "gallery.css", "print.css"),
        "script": _asset("gallery.js", "viewer.js", "page.js"),
        "boxes": terms.BOXES,
        "outcome_meanings": terms.OUTCOME_MEANINGS,
    }
    return environment


def _asset(*names: str) -> Asset:
    source = "".join((files("feint.report") / "templates" / name).read_text("utf-8") for name in names)
    return Asset(Markup(source), f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}")


def _with_options(sentence: str) -> Markup:
    """Set command-line options as code."""
    return Markup(
        re.sub(
            r"(?<![\w-])--[a-z-]+(?: \d+(?:\.\d+)?| label| min| stated)?", r"<code>\g<0></code>", str(escape(sentence))
        )
    )
