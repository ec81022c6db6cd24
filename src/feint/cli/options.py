"""Options that several commands take. One that is left out is None, so that the Python API's default holds."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from typing import Any

import click
from click import option

from feint.errors import InputError

Decorator = Callable[[Any], Any]

PATH = click.Path(path_type=Path, readable=False)
SHARE = click.FloatRange(0, 1)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _pairs(rule: str, _context: click.Context, _option: click.Parameter, written: tuple[str, ...]) -> dict[str, str]:
    # What was written is not echoed: it may be a header with its secret.
    if any("=" not in pair for pair in written):
        raise InputError(rule)
    return dict(pair.split("=", 1) for pair in written)


def _together(*options: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, add: add(decorated), reversed(options), command)


labels = option("--labels", type=PATH, help="A label table or annotation export for a folder, or none.")
device = option("--device", help="auto (the default), cpu, mps, cuda or cuda:N.")
no_images = option("--no-images", is_flag=True, help="Leave pictures out of the report.")
settings = option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=partial(_pairs, "--set takes KEY=VALUE"),
    help="Change a setting of the attack.",
)
feeding = _together(
    option("--classes", metavar="N|FILE", help="Their number, or a file of their names."),
    option("--layout", metavar="nchw|nhwc|flat", help="The model's input layout."),
    option("--scale", type=float, metavar="1|255", help="The value of white for the model."),
    option("--mean", metavar="R,G,B", help="Subtracted after scaling."),
    option("--std", metavar="R,G,B", help="Divided by after that."),
    option("--channel-order", metavar="rgb|bgr", help="The order in which the model takes colours. Default: rgb."),
    option("--output", help="The output's name, one tag of a multi-label model, or the path to the answer in JSON."),
    option("--threshold", type=float, help="A single sigmoid at or above this means class 1. Default: 0.5."),
    device,
    option("--offline", is_flag=True, help="Download nothing."),
)
model = _together(
    feeding,
    option("--pipeline", metavar="STEPS", help="What happens to an image first, such as jpeg:90,resize:256,crop:224."),
    option("--confirm", metavar="K/N", help="Repeats that a random model's success must pass. Default: 4/5."),
    option("--batch-size", type=int, help="The most images in one call or request."),
)
server = _together(
    option("--protocol", help="oip, oip-json, oip-binary, v1, mlflow or image."),
    option("--concurrency", type=int, help="The most requests at once. Default: 16."),
    option("--rate", type=float, help="The most requests a second."),
    option("--timeout", type=float, help="Seconds to wait for a reply. Default: 60."),
    option("--retries", type=int, help="How often a failed request is sent again. Default: 8."),
    option(
        "--header",
        "headers",
        multiple=True,
        metavar="NAME=VARIABLE",
        callback=partial(_pairs, "--header takes NAME=VARIABLE, where an environment variable holds the value"),
        help="A header from the environment.",
    ),
    option("--ca-bundle", type=PATH, help="A PEM file of the authorities to trust."),
    option("--form-field", help="Upload each image as this field of a form."),
    option("--upload", metavar="png|jpeg:Q", help="The file format for an image endpoint. Default: png."),
    option("--abstain", help="The label with which a server declines an image."),
)
