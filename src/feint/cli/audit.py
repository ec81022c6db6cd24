"""`feint audit`."""

import os
import shlex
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
from feint.redaction import without_secrets

_TOPICS = {
    "--out": "Run",
    "--labels": "Images",
    "--norm": "Threat",
    "--attack": "Attacker",
    "--fail-under": "Gates",
    "--classes": "Model",
    "--protocol": "Server",
    "--help": "Help",
}
"""Each heading, by the first option under it."""


class _ByTopic(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        topic = ""
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                topic = _TOPICS.get(parameter.opts[0], topic)
                sections.setdefault(topic, []).append(record)
        for topic, records in sections.items():
            with formatter.section(topic):
                formatter.write_dl(records)


@click.command(cls=_ByTopic)
@argument("model")
@argument("images", type=PATH)
@option("--out", type=PATH, help="The run folder. The same command again resumes it.")
@option("--budget", type=int, help="Total queries. Default: 200 for each image.")
@option("--max-time", help="Stop after, say, 10m, with a run that can be resumed.")
@option("--seed", type=int, help="Seeds the attack. Default: 0.")
@option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@shared.no_images
@option("--dry-run", is_flag=True, help="Print the plan and its cost, and send no query.")
@shared.labels
@option("--limit", type=int, help="Audit a uniform sample of this many images.")
@option("--sample-seed", type=int, help="Seeds that sample. Default: --seed.")
@option("--size", metavar="N|HxW", help="Resize and crop the images to this.")
@option("--norm", metavar="linf|l2|l0|patch", help="How distance is measured. Default: linf.")
@option("--eps", help="The bound on [0, 1] (8/255 under linf by default), pixels under l0 and patch, min or none.")
@option("--target", metavar="next|CLASS|column", help="Default: untargeted.")
@option("--access", metavar="label|scores", help="Default: all that the model returns.")
@option("--mask", type=PATH, help="A picture whose light pixels alone may change.")
@option("--attack", help="See `feint attacks`. Default: auto.")
@shared.settings
@option("--pool", type=PATH, help="Other images that the attacker may learn from.")
@option("--surrogate", "surrogates", multiple=True, help="A model that the attacker has. May be repeated.")
@option("--no-white-box", is_flag=True, help="Skip the reference attack with the model's own gradients.")
@option("--fail-under", type=SHARE, help="Exit 1 unless robust accuracy is shown to be at least this.")
@option("--gate", metavar="worst|stated", help="Judge the worst known (the default), or only this attacker and budget.")
@option("--baseline", type=PATH, metavar="RUN", help="Exit 1 if significantly less robust than this run's model.")
@shared.model
@shared.server
@click.pass_obj
def audit(may_join_ranks: bool, /, as_json: bool, no_images: bool, no_white_box: bool, **options: Any) -> None:
    """Attack MODEL on IMAGES within a bound and a query budget.

    MODEL is x.onnx, x.pt2, timm:NAME, hf:OWNER/NAME, a URL, or file.py:NAME. IMAGES is a folder (or FOLDER:SPLIT), a
    Parquet or idx file, or an .npz.
    """
    if options["out"] is None and not options["dry_run"]:
        raise InputError("--out is needed: the folder in which to keep the run")
    distributed = bool(may_join_ranks) and ranks.launched()
    run = partial(
        feint.audit,
        distributed=distributed,
        report_images=not no_images,
        white_box=not no_white_box,
        command=shlex.join(["feint", *map(without_secrets, sys.argv[1:])]),
        **shared.given(options),
    )
    if distributed and os.environ.get("RANK") != "0":
        # Rank 0 reports, and sets the exit status. torchrun would stop it as soon as another rank failed.
        with redirect_stdout(sys.stderr), suppress(FeintError, KeyboardInterrupt):
            run()
        return
    try:
        with redirect_stdout(sys.stderr):  # a model that prints must not spoil --json
            result = run()
    except ModelError as error:
        if options["dry_run"]:
            raise
        raise ModelError(f"{error}. The same command carries on from here.") from error
    except KeyboardInterrupt as interrupt:
        if partial_result := getattr(interrupt, "result", None):
            with suppress(click.exceptions.Exit):  # the signal sets the exit status, and not the gate
                _show(partial_result, as_json)
        click.echo("feint: interrupted. The same command carries on from here.", err=True)
        raise
    _show(result, as_json)


def _show(result: feint.Result, as_json: bool) -> None:
    from feint.cli.preview import show_preview
    from feint.cli.summary import finish_audit

    if result.data.get("dry_run"):
        show_preview(result.data, as_json=as_json)
    else:
        finish_audit(result, as_json=as_json)
