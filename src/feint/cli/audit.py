"""`feint audit`."""

import shlex
import signal
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, echo

import feint
from feint.errors import InputError, ModelError


def audit(
    model: Annotated[str, Argument(help="x.onnx, x.pt2, timm:NAME, hf:OWNER/NAME, a URL, or file.py:NAME.")],
    images: Annotated[Path, Argument(help="A folder (or FOLDER:SPLIT), a Parquet or idx file, or an .npz.")],
    out: Annotated[Path | None, Option(help="The run folder. The same command again resumes it.")] = None,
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
    confirm: Annotated[str, Option(metavar="K/N", help="Repeats that a random model's success must pass.")] = "4/5",
    batch_size: Annotated[int | None, Option(help="The most images in one call or request.")] = None,
    protocol: Annotated[str | None, Option(help="oip, oip-json, oip-binary, v1, mlflow or image.")] = None,
    concurrency: Annotated[int, Option(help="The most requests at once.")] = 16,
    rate: Annotated[float | None, Option(help="The most requests a second.")] = None,
    timeout: Annotated[float, Option(help="Seconds to wait for a reply.")] = 60,
    retries: Annotated[int, Option(help="How often a failed request is sent again.")] = 8,
    header: Annotated[list[str] | None, Option(metavar="NAME=VARIABLE", help="A header from the environment.")] = None,
    ca_bundle: Annotated[Path | None, Option(help="A PEM file of the authorities to trust.")] = None,
    form_field: Annotated[str | None, Option(help="Upload each image as this field of a form.")] = None,
    abstain: Annotated[str | None, Option(help="The label with which a server declines an image.")] = None,
    limit: Annotated[int | None, Option(help="Audit a seeded uniform sample of this many images.")] = None,
    seed: Annotated[int, Option(help="Seeds the sample and the attack.")] = 0,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
    fail_under: Annotated[float | None, Option(min=0, max=1, help="Exit 1 below this robust accuracy.")] = None,
    no_images: Annotated[bool, Option("--no-images", help="Leave pictures out of the report.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the plan and its cost, and send no query.")] = False,
) -> None:
    """Attack MODEL on IMAGES within a bound and a query budget."""
    if out is None and not dry_run:
        raise InputError("--out is needed: the folder in which to keep the run")
    settings = _parse_pairs(setting, "--set takes KEY=VALUE")
    headers = _parse_pairs(header, "--header takes NAME=VARIABLE, where an environment variable holds the value")
    from feint.cli.preview import show_preview
    from feint.cli.summary import finish_audit

    run = partial(
        feint.audit,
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
        confirm=confirm,
        batch_size=batch_size,
        protocol=protocol,
        concurrency=concurrency,
        rate=rate,
        timeout=timeout,
        retries=retries,
        headers=headers,
        ca_bundle=ca_bundle,
        form_field=form_field,
        abstain=abstain,
        limit=limit,
        seed=seed,
        device=device,
        report_images=not no_images,
        command=_command_without_secrets(),
    )
    if dry_run:
        show_preview(run(dry_run=True).data, as_json=as_json)
        return
    try:
        with redirect_stdout(sys.stderr):  # a model that prints must not spoil --json
            result = run()
    except ModelError as error:
        raise ModelError(f"{error}. The same command carries on from here.") from error
    except KeyboardInterrupt as interrupt:
        if partial_result := getattr(interrupt, "result", None):
            finish_audit(partial_result, as_json=as_json, fail_under=None)
        echo("feint: interrupted. The same command carries on from here.", err=True)
        raise Exit(128 + signal.SIGINT) from None
    finish_audit(result, as_json=as_json, fail_under=fail_under)


def _command_without_secrets() -> str:
    from feint.targets.http import is_url, public_url

    return shlex.join(["feint", *(public_url(word) if is_url(word) else word for word in sys.argv[1:])])


def _parse_pairs(written: list[str] | None, rule: str) -> dict[str, str]:
    # What was written is not echoed: it may be a header with its secret.
    if any("=" not in pair for pair in written or ()):
        raise InputError(rule)
    return dict(pair.split("=", 1) for pair in written or ())
