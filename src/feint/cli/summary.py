"""The closing summary of an audit."""

import typer

from feint.runs import Result


def finish_audit(result: Result, *, as_json: bool, fail_under: float | None) -> None:
    typer.echo(f"{result.summary}\n{result.queries}")
