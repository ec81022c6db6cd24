"""The `feint` command. Each subcommand imports its machinery when it runs, so that `--help` is quick."""

import io
import sys

import typer

from feint import __version__
from feint.cli import attacks, audit, craft, demo, report, verify
from feint.errors import FeintError

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(audit.audit)
app.command()(craft.craft)
app.command()(verify.verify)
app.command()(report.report)
app.command()(attacks.attacks)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    """Find out how an image classifier fails under black-box attack. For models that you own or may test."""
    if version:
        typer.echo(__version__)
        raise typer.Exit


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has "∞", or a user's class names
    try:
        app(prog_name="feint")
    except FeintError as error:
        typer.echo(f"feint: {' '.join(str(error).split())}", err=True)
        sys.exit(error.exit_status)
