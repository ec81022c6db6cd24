"""The closing summary of an audit, and its gate."""

import json
import shutil
import textwrap
from typing import Any

import click

from feint.report.cautions import cautions
from feint.report.text import clipped, printable
from feint.report.verdict import caveat, figures, robust_name, verdict
from feint.runs import Result

_IN_JSON = ("format", "complete", "stopped", "summary", "queries", "threat", "attack", "attacker")


def finish_audit(result: Result, *, as_json: bool, fail_under: float | None) -> None:
    """Print the summary, and exit with status 1 if the gate fails."""
    failure = None if fail_under is None else gate_failure(result, fail_under)
    if as_json:
        gate = None if fail_under is None else {"fail_under": fail_under, "passed": not failure, "reason": failure}
        click.echo(json.dumps(_as_json(result) | {"gate": gate}, indent=2))
    else:
        _print_summary(result)
        if fail_under is not None and not failure:
            say(f"Gate passed: {robust_name(result).lower()} is at least {fail_under:g}.", fg="green")
    exit_if_failed(failure)


def gate_failure(result: Result, least: float) -> str | None:
    name, robust = robust_name(result).lower(), result.robust_accuracy
    if not result.complete:
        return "the audit is incomplete"
    if robust is None:
        return f"no image was attacked, so there is no {name}"
    # Not `<`, which a threshold of NaN would pass.
    return None if robust >= least else f"{name} is {robust:.4g}, below {least:g}"


def exit_if_failed(failure: str | None) -> None:
    if failure:
        click.secho(f"feint: gate failed: {failure}", fg="red", err=True)
        raise click.exceptions.Exit(1)


def say(paragraph: str, *, indent: str = "", **style: Any) -> None:
    """Print a paragraph that may hold users' names, wrapped to the terminal."""
    width = min(max(shutil.get_terminal_size((120, 0)).columns, 40), 120)
    wrapper = textwrap.TextWrapper(width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)
    click.secho(wrapper.fill(printable(paragraph)), **style)


def _as_json(result: Result) -> dict[str, Any]:
    return {key: result.data[key] for key in _IN_JSON} | {
        "verdict": str(verdict(result)),
        "warnings": [caution._asdict() for caution in cautions(result)],
        "report": str(result.report),
    }


def _print_summary(result: Result) -> None:
    say(str(verdict(result)), bold=True)
    queries = result.queries
    rows = [(name, value, f"95% interval {span}" if span else basis) for name, value, span, basis in figures(result)]
    stages = ", ".join(f"{clipped(stage)} {count:,}" for stage, count in queries["by_stage"].items())
    uncertain = f"; {queries['uncertain']:,} never answered" if queries["uncertain"] else ""
    rows.append(("Queries", f"{queries['total']:,}", f"of {queries['budget']:,}: {stages}{uncertain}"))
    names, values = (max(len(row[column]) for row in rows) for column in (0, 1))
    click.echo()
    for name, value, detail in rows:
        say(f"  {name:<{names}}  {value:>{values}}  {detail}", indent=" " * (names + values + 6))
    click.echo()
    say(caveat(result))
    for caution in cautions(result):
        say(f"Warning: {caution.finding} {caution.advice}", indent="  ", fg="yellow")
    click.echo(f"Report: {printable(result.report)}")
