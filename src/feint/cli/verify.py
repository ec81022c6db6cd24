"""`feint verify`."""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, echo

from feint.cli.audit import _parse_pairs, audit

if TYPE_CHECKING:
    from feint.auditing.verify import Verification

_MODEL_OPTIONS = ("classes", "layout", "scale", "mean", "std", "output", "threshold", "confirm", "batch_size")
_SERVER_OPTIONS = ("protocol", "concurrency", "rate", "timeout", "retries", "header", "ca_bundle", "form_field")
_SHARED = (*_MODEL_OPTIONS, "device", "offline", *_SERVER_OPTIONS, "abstain")
_FROM_THE_RUN = ("threshold", "confirm")
_MEANINGS = {
    "works": "still fool the model",
    "fixed": "are answered rightly, or declined",
    "wrong": "get another wrong answer, or none",
    "invalid": "get an invalid answer, such as NaN",
    "altered": "are not the images that the run judged",
}
_MOST_LISTED = 20


def _with_options_of_audit(command: Callable[..., None]) -> Callable[..., None]:
    """Have Typer fill `**options` with the model and server options, as `feint audit` declares them."""
    *own, _ = inspect.signature(command).parameters.values()
    declared = inspect.signature(audit).parameters
    shared = [declared[name].replace(default=None) if name in _FROM_THE_RUN else declared[name] for name in _SHARED]
    command.__signature__ = inspect.Signature([*own, *shared])  # type: ignore[attr-defined]
    return command


@_with_options_of_audit
def verify(
    run: Annotated[Path, Argument(help="A run folder. It is not changed.")],
    model: Annotated[str, Argument(help="A model, in any form that `feint audit` takes.")],
    fail_over: Annotated[float | None, Option(min=0, max=1, help="Exit 1 if a larger share is not fixed.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print each example's outcome as JSON.")] = False,
    **options: Any,
) -> None:
    """Ask MODEL about RUN's examples, and measure them again. By default it is fed as RUN's model was."""
    from feint.auditing.verify import verify as verify_run
    from feint.cli.summary import exit_if_failed

    headers = _parse_pairs(options.pop("header"), "--header takes NAME=VARIABLE")
    with redirect_stdout(sys.stderr):  # a model's own prints would spoil the JSON
        found = verify_run(run, model, headers=headers, **options)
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


def _gate_failure(found: "Verification", most: float | None) -> str | None:
    counts, total, share = found.counts, len(found.examples), found.unfixed_share
    if unverified := [f"{counts[outcome]:,} {outcome}" for outcome in ("invalid", "altered") if counts[outcome]]:
        return f"not every example could be verified: {', '.join(unverified)}"
    if most is None or share is None or share <= most:
        return None
    return f"not fixed: {total - counts['fixed']:,} of {total:,}, a share of {share:.4g}, above {most:g}"


def _print(found: "Verification") -> None:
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
        say(f"Taken from the run: {' '.join(map('--{} {}'.format, found.inherited, found.inherited.values()))}")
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
