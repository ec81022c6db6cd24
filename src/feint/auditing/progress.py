"""The progress bars, on standard error when that is a terminal or a notebook."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TextColumn, TimeElapsedColumn


class ProgressBar:
    def __init__(self, progress: Progress, budget: int, attacked: int) -> None:
        self._progress = progress
        self._queries = progress.add_task("queries", total=budget, activity="")
        self._broken = progress.add_task("broken", total=attacked, activity="")

    def show(self, activity: str | None, spent: int, broken: int) -> None:
        if activity:
            self._progress.update(self._queries, activity=activity)
        self._progress.update(self._queries, completed=spent)
        self._progress.update(self._broken, completed=broken)


def display(*columns: ProgressColumn, enabled: bool) -> Progress:
    console = Console(stderr=True)
    shown = enabled and (console.is_terminal or console.is_jupyter)
    return Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=not shown)


@contextmanager
def progress_bar(budget: int, attacked: int, *, enabled: bool) -> Iterator[ProgressBar]:
    name, activity = TextColumn("{task.description}"), TextColumn("{task.fields[activity]}", markup=False)
    with display(name, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), activity, enabled=enabled) as progress:
        yield ProgressBar(progress, budget, attacked)
