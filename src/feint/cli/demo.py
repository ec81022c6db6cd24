"""`feint demo`."""

import shlex
from pathlib import Path

import click
from click import echo

import feint
from feint.cli.options import PATH

_EPS, _BUDGET = "0.3", 2500


@click.command()
@click.option("--out", type=PATH, default="feint-demo", show_default=True, help="For the model, images and run.")
def demo(out: Path) -> None:
    """Train a small digit classifier, and audit it as a black box."""
    echo("Training a small classifier on 3,500 MNIST digits...")
    from feint.cli.summary import finish_audit
    from feint.demo import FILES, prepare

    prepare(out)
    model, images, pool, _, run = (str(out / name) for name in (*FILES, "run"))
    options = ["--pool", pool, "--access", "label", "--eps", _EPS, "--budget", str(_BUDGET), "--out", run]
    command = shlex.join(["feint", "audit", model, images, *options])
    echo(f"Attacking it through its labels alone:\n  {command}\n")
    result = feint.audit(model, images, pool=pool, access="label", eps=_EPS, budget=_BUDGET, out=run, command=command)
    finish_audit(result, as_json=False)
