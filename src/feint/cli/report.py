"""`feint report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="A run folder, or several to compare.")],
    out: Annotated[Path | None, Option(help="Default: RUN/report.html, or comparison.html for several.")] = None,
    no_images: Annotated[bool, Option("--no-images", help="Leave pictures out of the report.")] = False,
) -> None:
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
    echo(f"Report: {printable(page)}")
