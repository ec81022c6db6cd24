"""`feint verify`."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click import echo

from feint.cli import options as shared
from feint.cli.options import PATH, SHARE

if TYPE_CHECKING:
    from feint.auditing.verify import Verification

_MEANINGS = {
    "works": "still fool the model",
    "fixed": "are answered rightly or declined, with their originals right",
    "wrong": "get another wrong answer, or their originals do",
    "invalid": "get an invalid answer, such as NaN",
    "altered": "are not the images that the run judged",
}
_MOST_LISTED = 20


@click.command()
@click.argument("run", type=PATH)
@click.argument("model")
@click.option("--fail-over", type=SHARE, help="Exit 1 if a larger share is not fixed.")
@click.option("--json", "as_json", is_flag=True, help="Print each example's outcome as JSON.")
@shared.model
@shared.server
def verify(run: Path, model: str, fail_over: float | None, as_json: bool, **options: Any) -> None:
    """Ask MODEL about RUN's examples, and measure them again. RUN is not changed.

    MODEL may be in any form that `feint audit` takes. By default it is fed and read as RUN's model was.
    """
    from feint.auditing.verify import verify as verify_run
    from feint.cli.summary import exit_if_failed

    with redirect_stdout(sys.stderr):  # a model's own prints would spoil the JSON
        found = verify_run(run, model, **shared.given(options))
    failure = _gate_failure(found, fail_over)
    if as_json:
        report = {
            "model": found.model,
            "summary": {"examples": len(found.examples), **found.counts, "unfixed_share": found.unfixed_share},
            "queries": found.queries,
            "inherited": found.inherited,
            "gate": {"fail_over": fail_over, "passed": not failure, "reason": failure},
            "examples": [check._asdict() for check in found.examples],
        }
        echo(json.dumps(report, indent=2))
    else:
        _print(found)
    exit_if_failed(failure)


def _gate_failure(found: Verification, most: float | None) -> str | None:
    counts, total, share = found.counts, len(found.examples), found.unfixed_share
    if unverified := [f"{counts[outcome]:,} {outcome}" for outcome in ("invalid", "altered") if counts[outcome]]:
        return f"not every example could be verified: {', '.join(unverified)}"
    if most is None or share is None or share <= most:
        return None
    return f"not fixed: {total - counts['fixed']:,} of {total:,}, a share of {share:.4g}, above {most:g}"


def _print(found: Verification) -> None:
    from feint.cli.summary import say
    from feint.report.text import clipped, counted

    counts, total = found.counts, len(found.examples)
    if not total:
        say("The run has no examples, so there is nothing to verify.", bold=True)
        return
    works = "works" if counts["works"] == 1 else "work"
    say(f"{counts['works']:,} of {counted(total, 'example')} still {works} on {found.model}.", bold=True)
    echo()
    for outcome, count in counts.items():
        if count:
            ids = [clipped(check.id) for check in found.examples if check.outcome == outcome]
            more = f" and {count - _MOST_LISTED:,} more (see --json)" if count > _MOST_LISTED else ""
            listed = f"{_MEANINGS[outcome]}: {', '.join(ids[:_MOST_LISTED])}{more}"
            say(f"  {outcome:<7} {count:>6,}  {listed}", indent=" " * 18)
    echo()
    if found.inherited:
        taken = (f"--{name.replace('_', '-')} {value}" for name, value in found.inherited.items())
        say(f"Taken from the run: {' '.join(taken)}")
    if missed := sum(not check.original_correct for check in found.examples):
        say(
            f"Warning: the model also misses {missed:,} of the {counted(total, 'original')}. If that is unexpected,"
            " check --scale, --layout, --mean and --std.",
            indent="  ",
            fg="yellow",
        )
    if counts["fixed"]:
        say("A fixed example does not show robustness: a new audit may find another for the same image.")
    say(f"This took {counted(found.queries, 'query', 'queries')}.")
