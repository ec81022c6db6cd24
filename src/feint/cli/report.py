"""`feint report`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from feint.cli import options as shared
from feint.cli.options import PATH

if TYPE_CHECKING:
    from feint.runs import Result


@click.command()
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, help="Default: RUN/report.html, or comparison.html for several.")
@shared.no_images
def report(runs: tuple[Path, ...], out: Path | None, no_images: bool) -> None:
    """Write a run's report again, or compare several runs on one page."""
    from feint.report import write_report
    from feint.report.text import printable
    from feint.runs import Result

    results = [Result.load(run) for run in runs]
    page = write_report(results, out, pictures=not no_images)
    if len(results) > 1:
        _print_comparison(results)
    click.echo(f"Report: {printable(page)}")


def _print_comparison(results: list[Result]) -> None:
    from feint.cli.summary import COLOURS, say, say_table
    from feint.report.comparison import contrasts, obstacles

    if reasons := obstacles(results):
        say(f"Warning: these runs are not comparable. {' '.join(reasons)}", indent="  ", fg="yellow")
    for contrast in contrasts(results):
        say(contrast.sentence, bold=True, fg=COLOURS.get(contrast.outcome))
        say(contrast.evidence)
        measures = (*contrast.differences.robustness, *contrast.differences.parts)
        say_table([(one.name, f"{one.before} to {one.after}", one.size_and_evidence) for one in measures])
