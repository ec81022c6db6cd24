"""`feint audit`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import feint
from feint.errors import InputError


def audit(
    model: Annotated[str, Argument(help="x.onnx, x.pt2, timm:NAME, hf:OWNER/NAME, a URL, or file.py:NAME.")],
    images: Annotated[Path, Argument(help="A folder, a Parquet file, an MNIST idx file, or an .npz.")],
    out: Annotated[Path, Option(help="The run folder. The same command again resumes it.")],
    labels: Annotated[Path | None, Option(help="A label table for a flat folder.")] = None,
    attack: Annotated[str, Option(help="See `feint attacks`.")] = "auto",
    setting: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting of it.")] = None,
    norm: Annotated[str, Option(metavar="linf|l2", help="How distance is measured.")] = "linf",
    eps: Annotated[str | None, Option(help="The bound on [0, 1] (8/255 under linf by default), min or none.")] = None,
    target: Annotated[str | None, Option(metavar="next|CLASS|column", help="Default: untargeted.")] = None,
    access: Annotated[str | None, Option(metavar="label|scores", help="Default: all that the model returns.")] = None,
    mask: Annotated[Path | None, Option(help="A picture whose light pixels alone may change.")] = None,
    budget: Annotated[int | None, Option(help="Total queries. Default: 200 for each image.")] = None,
    max_time: Annotated[str | None, Option(help="Stop after, say, 10m, with a run that can be resumed.")] = None,
    pool: Annotated[Path | None, Option(help="Other images that the attacker may learn from.")] = None,
    surrogate: Annotated[list[str] | None, Option(help="A model that the attacker has. May be repeated.")] = None,
    offline: Annotated[bool, Option("--offline", help="Download nothing.")] = False,
    classes: Annotated[str | None, Option(metavar="N|FILE", help="Their number, or their names one a line.")] = None,
    layout: Annotated[str | None, Option(metavar="nchw|nhwc|flat", help="The model's input layout.")] = None,
    scale: Annotated[float | None, Option(metavar="1|255", help="The value of white for the model.")] = None,
    mean: Annotated[str | None, Option(metavar="R,G,B", help="Subtracted after scaling.")] = None,
    std: Annotated[str | None, Option(metavar="R,G,B", help="Divided by after that.")] = None,
    size: Annotated[str | None, Option(metavar="N|HxW", help="Resize and crop the images to this.")] = None,
    output: Annotated[str | None, Option(help="The output's name, or the path to the answer in JSON.")] = None,
    threshold: Annotated[float, Option(help="A single sigmoid at or above this means class 1.")] = 0.5,
    limit: Annotated[int | None, Option(help="Audit a seeded uniform sample of this many images.")] = None,
    seed: Annotated[int, Option(help="Seeds the sample and the attack.")] = 0,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
    fail_under: Annotated[float | None, Option(min=0, max=1, help="Exit 1 below this robust accuracy.")] = None,
    no_images: Annotated[bool, Option("--no-images", help="Leave pictures out of the report.")] = False,
) -> None:
    """Attack MODEL on IMAGES within a bound and a query budget."""
    settings = _parse_settings(setting or [])
    from feint.cli.summary import finish_audit

    result = feint.audit(
        model,
        images,
        labels,
        out=out,
        attack=attack,
        settings=settings,
        norm=norm,
        eps=eps,
        target=target,
        access=access,
        mask=mask,
        budget=budget,
        max_time=max_time,
        pool=pool,
        surrogates=surrogate or (),
        offline=offline,
        classes=classes,
        layout=layout,
        scale=scale,
        mean=mean,
        std=std,
        size=size,
        output=output,
        threshold=threshold,
        limit=limit,
        seed=seed,
        device=device,
        report_images=not no_images,
        command=shlex.join(["feint", *sys.argv[1:]]),
    )
    finish_audit(result, as_json=as_json, fail_under=fail_under)


def _parse_settings(written: list[str]) -> dict[str, str]:
    if wrong := [setting for setting in written if "=" not in setting]:
        raise InputError(f"--set takes KEY=VALUE, not {wrong[0]!r}")
    return dict(setting.split("=", 1) for setting in written)
