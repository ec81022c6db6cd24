"""`feint attacks`."""

import inspect
import textwrap

import click
from click import echo


@click.command()
@click.argument("name", required=False)
def attacks(name: str | None) -> None:
    """List the attacks, what each needs, and its settings. With NAME, only that one."""
    from feint.attacks import ATTACKS, attack_class

    for shown in [name] if name else ATTACKS:
        attack = attack_class(shown)()
        needs = attack.needs
        wanted = {"--pool": needs.pool, "--surrogate": needs.surrogates, "a bound": needs.bound}
        means = ["scores" if needs.scores else "labels", " or ".join(needs.norms), *filter(wanted.get, wanted)]
        settings = " ".join(f"{key}={str(value).lower()}" for key, value in attack.settings().items())
        echo(shown)
        for line in (str(inspect.getdoc(attack)).splitlines()[0], f"needs: {', '.join(means)}", f"--set {settings}"):
            if line != "--set ":
                echo(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    "))
