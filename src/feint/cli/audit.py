"""`feint audit`."""

import os
import shlex
import signal
import sys
from contextlib import redirect_stdout, suppress
from functools import partial
from typing import Any

import click
from click import argument, option

import feint
from feint import ranks
from feint.cli import options as shared
from feint.cli.options import PATH, SHARE
from feint.errors import FeintError, InputError, ModelError


@click.command()
@argument("model")
@argument("images", type=PATH)
@option("--out", type=PATH, help="The run folder. The same command again resumes it.")
@shared.labels
@option("--attack", help="See `feint attacks`. Default: auto.")
@shared.settings
@option("--norm", metavar="linf|l2", help="How distance is measured. Default: linf.")
@option("--eps", help="The bound on [0, 1] (8/255 under linf by default), min or none.")
@option("--target", metavar="next|CLASS|column", help="Default: untargeted.")
@option("--access", metavar="label|scores", help="Default: all that the model returns.")
@option("--mask", type=PATH, help="A picture whose light pixels alone may change.")
@option("--budget", type=int, help="Total queries. Default: 200 for each image.")
@option("--max-time", help="Stop after, say, 10m, with a run that can be resumed.")
@option("--pool", type=PATH, help="Other images that the attacker may learn from.")
@option("--surrogate", "surrogates", multiple=True, help="A model that the attacker has. May be repeated.")
@option("--size", metavar="N|HxW", help="Resize and crop the images to this.")
@shared.model
@shared.server
@option("--limit", type=int, help="Audit a seeded uniform sample of this many images.")
@option("--seed", type=int, help="Seeds the sample and the attack. Default: 0.")
@option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@option("--fail-under", type=SHARE, help="Exit 1 below this robust accuracy.")
@shared.no_images
@option("--dry-run", is_flag=True, help="Print the plan and its cost, and send no query.")
@click.pass_obj
def audit(may_join_ranks: bool, /, as_json: bool, fail_under: float | None, no_images: bool, **options: Any) -> None:
    """Attack MODEL on IMAGES within a bound and a query budget.

    MODEL is x.onnx, x.pt2, timm:NAME, hf:OWNER/NAME, a URL, or file.py:NAME. IMAGES is a folder (or FOLDER:SPLIT), a
    Parquet or idx file, or an .npz.
    """
    if options["out"] is None and not options["dry_run"]:
        raise InputError("--out is needed: the folder in which to keep the run")
    distributed = bool(may_join_ranks) and ranks.launched()
    command = shlex.join(["feint", *map(_without_secrets, sys.argv[1:])])
    run = partial(feint.audit, distributed=distributed, report_images=not no_images, command=command)
    if distributed and os.environ.get("RANK") != "0":
        # Rank 0 reports, and sets the exit status. torchrun would stop it as soon as another rank failed.
        with redirect_stdout(sys.stderr), suppress(FeintError, KeyboardInterrupt):
            run(**shared.given(options))
        return
    try:
        with redirect_stdout(sys.stderr):  # a model that prints must not spoil --json
            result = run(**shared.given(options))
    except ModelError as error:
        if options["dry_run"]:
            raise
        raise ModelError(f"{error}. The same command carries on from here.") from error
    except KeyboardInterrupt as interrupt:
        if partial_result := getattr(interrupt, "result", None):
            _show(partial_result, as_json, None)
        click.echo("feint: interrupted. The same command carries on from here.", err=True)
        raise click.exceptions.Exit(128 + signal.SIGINT) from None
    _show(result, as_json, fail_under)


def _show(result: "feint.Result", as_json: bool, fail_under: float | None) -> None:
    from feint.cli.preview import show_preview
    from feint.cli.summary import finish_audit

    if result.data.get("dry_run"):
        show_preview(result.data, as_json=as_json)
    else:
        finish_audit(result, as_json=as_json, fail_under=fail_under)


def _without_secrets(word: str) -> str:
    if "://" not in word:
        return word
    from feint.targets.http import is_url, public_url

    return public_url(word) if is_url(word) else word
