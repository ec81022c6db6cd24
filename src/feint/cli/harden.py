"""`feint harden`."""

import os
import sys
from contextlib import redirect_stdout
from typing import Any

import click
from click import argument, option

import feint
from feint import ranks
from feint.cli import options as shared
from feint.cli.options import PATH


@click.command()
@argument("model")
@argument("images", type=PATH)
@option("--out", type=PATH, required=True, help="The folder for the new model. The same command again resumes it.")
@option("--eps", required=True, help="The bound to train for, on [0, 1], such as 2/255.")
@option("--norm", metavar="linf|l2", help="Default: linf.")
@option("--clean-share", type=float, help="From 0 to 0.9. More keeps more clean accuracy. Default: 0.1.")
@option("--effort", type=float, help="A factor on the length of training. Default: 1.")
@option("--test", type=PATH, help="Labelled images for the audits. Default: a part of IMAGES that is not trained on.")
@shared.labels
@option("--limit", type=int, help="Use a uniform sample of this many images.")
@option("--size", metavar="N|HxW", help="Resize and crop the images to this.")
@option("--max-time", help="Stop after, say, 10m, with work that can be resumed.")
@option("--seed", type=int, help="Default: 0.")
@shared.no_images
@shared.feeding
@click.pass_obj
def harden(may_join_ranks: bool, /, no_images: bool, **options: Any) -> None:
    """Make a more robust copy of MODEL by adversarial training on IMAGES, and audit both.

    MODEL is x.onnx, x.pt2, timm:NAME, hf:OWNER/NAME, or file.py:NAME for a torch module. It is never changed. IMAGES
    need labels. The exit status is 1 unless the new model is shown to be more robust.
    """
    from feint.cli.summary import say
    from feint.report.text import printable

    distributed = bool(may_join_ranks) and ranks.launched()
    with redirect_stdout(sys.stderr):
        done = feint.harden(distributed=distributed, report_images=not no_images, **shared.given(options))
    if distributed and os.environ.get("RANK") != "0":
        return
    say(done.verdict, bold=True, fg="green" if done.improved else "red")
    for name, file in (("Model", done.model), ("Weights", done.weights), ("Report", done.report)):
        if done.complete and file.exists():
            click.echo(f"{name}: {printable(file)}")
    if not done.improved:
        raise click.exceptions.Exit(1)
