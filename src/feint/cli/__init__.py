"""The `feint` command. Each subcommand imports its machinery when it runs, so that `--help` is quick."""

import io
import signal
import sys
from typing import Any

import click

from feint import __version__
from feint.cli import attacks, audit, craft, demo, report, verify
from feint.errors import FeintError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        # Click would exit with 1, which means that a gate failed.
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            raise click.exceptions.Exit(128 + signal.SIGINT) from None


@click.group(
    cls=_Commands, commands=[demo.demo, audit.audit, craft.craft, verify.verify, report.report, attacks.attacks]
)
@click.version_option(__version__, message="%(version)s", help="Show the version.")
def app() -> None:
    """Find out how an image classifier fails under black-box attack. For models that you own or may test."""


def main(*, may_join_ranks: bool = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has "∞", or a user's class names
    try:
        app(prog_name="feint", obj=may_join_ranks)
    except FeintError as error:
        click.echo(f"feint: {' '.join(str(error).split())}", err=True)
        sys.exit(error.exit_status)
