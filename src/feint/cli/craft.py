"""`feint craft`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

import feint


def craft(
    run: Annotated[Path, Argument(help="A run whose attack learnt surrogates or a generator.")],
    images: Annotated[Path, Argument(help="New images, in any form that `feint audit` takes.")],
    out: Annotated[Path, Option(help="The folder for ID.png.")],
    labels: Annotated[Path | None, Option(help="A label table for a flat folder.")] = None,
    target: Annotated[str | None, Option(metavar="next|CLASS|column", help="Default: the run's target.")] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Make examples for new images from what RUN learnt, with no queries."""
    examples = feint.craft(run, images, labels, out=out, target=target, device=device)
    echo(f"Wrote {len(examples):,} unconfirmed examples to {out}. The model has not been asked about them.")
