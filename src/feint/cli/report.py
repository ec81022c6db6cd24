"""`feint report`."""

from pathlib import Path

import click

from feint.cli import options as shared
from feint.cli.options import PATH


@click.command()
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, help="Default: RUN/report.html, or comparison.html for several.")
@shared.no_images
def report(runs: tuple[Path, ...], out: Path | None, no_images: bool) -> None:
    """Write a run's report again, or compare several runs on one page."""
    from feint.cli.summary import say
    from feint.report import write_report
    from feint.report.comparison import obstacles
    from feint.report.text import printable
    from feint.runs import Result

    results = [Result.load(run) for run in runs]
    page = write_report(results, out, pictures=not no_images)
    if len(results) > 1 and (reasons := obstacles(results)):
        say(f"Warning: these runs are not comparable. {' '.join(reasons)}", indent="  ", fg="yellow")
    click.echo(f"Report: {printable(page)}")
