"""`feint craft`."""

from typing import Any

import click
from click import argument, option

import feint
from feint.cli import options as shared
from feint.cli.options import PATH


@click.command()
@argument("run", type=PATH)
@argument("images", type=PATH)
@option("--out", type=PATH, required=True, help="The folder for ID.png.")
@shared.labels
@option("--target", metavar="next|CLASS|column", help="Default: the run's target.")
@shared.settings
@shared.device
def craft(**options: Any) -> None:
    """Make examples for new images from what RUN learnt, with no queries.

    RUN's attack must have learnt surrogates or a generator. IMAGES may be in any form that `feint audit` takes.
    """
    from feint.report.text import printable

    count, out = len(feint.craft(**shared.given(options))), printable(options["out"])
    click.echo(f"Wrote {count:,} unconfirmed examples to {out}. The model has not been asked about them.")
