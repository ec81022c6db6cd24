"""The closing summary of an audit, and its exit status."""

import json
import shutil
import textwrap
from collections.abc import Sequence
from typing import Any

import click

from feint.report.figures import Figure
from feint.report.opening import Opening
from feint.report.terms import BOXES
from feint.report.text import clipped, lowered, printable
from feint.runs import Result
from feint.runs.gate import thoroughness

_IN_JSON = (
    *("format", "complete", "stopped", "summary", "white_box", "white_box_absent"),
    *("queries", "threat", "attack", "attacker", "gate", "baseline"),
)
COLOURS = {"passed": "green", "better": "green", "failed": "red", "worse": "red", "inconclusive": "yellow"}


def finish_audit(result: Result, *, as_json: bool) -> None:
    """Print the summary, and exit with status 1 unless every decision in the result passed."""
    opening = Opening.of(result)
    if as_json:
        click.echo(json.dumps(_as_json(result, opening), indent=2))
    else:
        _print_summary(result, opening)
    unpassed = [ruling for ruling in opening.rulings if ruling.outcome != "passed"]
    for ruling in unpassed:
        click.secho(f"feint: {lowered(ruling.title)}: {ruling.reason}", fg=COLOURS.get(ruling.outcome), err=True)
    if unpassed:
        raise click.exceptions.Exit(1)


def exit_if_failed(failure: str | None) -> None:
    if failure:
        click.secho(f"feint: gate failed: {printable(failure)}", fg="red", err=True)
        raise click.exceptions.Exit(1)


def say(paragraph: str, *, indent: str = "", **style: Any) -> None:
    """Print a paragraph that may hold users' names, wrapped to the terminal."""
    width = min(max(shutil.get_terminal_size((120, 0)).columns, 40), 120)
    wrapper = textwrap.TextWrapper(width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    click.secho(wrapper.fill(printable(paragraph)), **style)


def say_table(rows: Sequence[tuple[str, str, str]]) -> None:
    """Each row is a name, a value and a remark."""
    names, values = (max(len(row[column]) for row in rows) for column in (0, 1))
    click.echo()
    for name, value, remark in rows:
        say(f"  {name:<{names}}  {value:>{values}}  {remark}", indent=" " * (names + values + 6))
    click.echo()


def _as_json(result: Result, opening: Opening) -> dict[str, Any]:
    return {key: result.data.get(key) for key in _IN_JSON} | {
        "verdict": str(opening.verdict),
        "thoroughness": thoroughness(result)._asdict(),
        "warnings": [caution._asdict() for caution in opening.cautions],
        "next_steps": [step._asdict() for step in opening.next_steps],
        "report": str(result.report),
    }


def _print_summary(result: Result, opening: Opening) -> None:
    for ruling in opening.rulings:
        say(f"{ruling.title}. {ruling.reason}", bold=True, fg=COLOURS.get(ruling.outcome))
    say(opening.verdict.sentence, bold=True)
    say(opening.verdict.circumstances)
    queries = result.queries
    stages = ", ".join(f"{clipped(stage)} {count:,}" for stage, count in queries["by_stage"].items())
    uncertain = f"; {queries['uncertain']:,} never answered" if queries["uncertain"] else ""
    rows = list(map(_figure_row, (*opening.headline_figures, *opening.attack_figures)))
    say_table([*rows, ("Queries", f"{queries['total']:,}", stages + uncertain)])
    say(" ".join([BOXES, *opening.effort, opening.caveat]))
    for caution in opening.cautions:
        say(f"Warning: {caution.finding} {caution.advice}", indent="  ", fg="yellow")
    for step in opening.next_steps:
        say(f"Next: {step.finding} {step.advice}", indent="  ")
    click.echo(f"Report: {printable(result.report)}")


def _figure_row(figure: Figure) -> tuple[str, str, str]:
    return figure.name, figure.value, f"95% interval {figure.interval}" if figure.interval else figure.basis
