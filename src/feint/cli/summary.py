"""The closing summary of an audit."""

import typer

from feint.runs import Result


def print_summary(result: Result) -> None:
    typer.echo(f"{result.summary}\n{result.queries}")
