"""The `feint` command. Each subcommand imports its machinery when it runs, so that `--help` is quick."""

import io
import os
import signal
import sys
import traceback
from typing import Any, NoReturn

import click

from feint import __version__
from feint.cli import attacks, audit, craft, demo, harden, report, verify
from feint.errors import FeintError
from feint.redaction import hide_arguments

CRASHED = 4
"""Python and Click would exit with 1, which means that a gate did not pass."""


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            terminated = signal.getsignal(signal.SIGTERM) is _already_ending
            raise click.exceptions.Exit(128 + (signal.SIGTERM if terminated else signal.SIGINT)) from None
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails again
            raise click.exceptions.Exit(CRASHED) from None
        except (SystemExit, EOFError) as error:
            # A model that calls `sys.exit(0)` has not passed a gate.
            raise RuntimeError("code that feint called tried to end the program") from error


@click.group(
    cls=_Commands,
    commands=[demo.demo, audit.audit, harden.harden, craft.craft, verify.verify, report.report, attacks.attacks],
)
@click.version_option(__version__, message="%(version)s", help="Show the version.")
def app() -> None:
    """Find out how an image classifier fails under black-box attack. For models that you own or may test."""


def main(*, may_join_ranks: bool = False) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every console has "∞", or a user's class names
    signal.signal(signal.SIGTERM, _end_as_interrupt)
    try:
        sys.exit(app(prog_name="feint", obj=may_join_ranks, standalone_mode=False) or 0)
    except FeintError as error:
        _fail(f"feint: {' '.join(str(error).split())}", error.exit_status)
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        _fail(shown.getvalue(), FeintError.exit_status)
    except KeyboardInterrupt, click.Abort:
        sys.exit(128 + signal.SIGINT)
    except SystemExit:
        raise
    except BaseException:
        _fail(f"{traceback.format_exc()}feint: crashed, so no gate was decided. Answered queries are kept.", CRASHED)


def _end_as_interrupt(*_: object) -> None:
    signal.signal(signal.SIGTERM, _already_ending)
    raise KeyboardInterrupt


def _already_ending(*_: object) -> None:
    """`timeout` and CI runners signal both a process and its group. The second signal must not spoil the result."""


def _fail(message: str, status: int) -> NoReturn:
    """A message may quote an argument with a secret in it, or a file name with a terminal's escapes."""
    shown = hide_arguments(message.rstrip(), sys.argv[1:])
    click.echo("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in shown), err=True)
    sys.exit(status)
