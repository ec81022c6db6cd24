"""The one loop of the attacks that train and then craft: play a round, record it, and save."""

from collections.abc import Callable, Iterable

from feint.arena import Arena
from feint.surrogates import Ensemble
from feint.surrogates.tensors import seeded

_MEASURED = 200


def train_in_rounds(
    arena: Arena,
    curve: str,
    numbers: Iterable[int],
    surrogates: Ensemble,
    play: Callable[[int], dict[str, float] | None],
    save: Callable[[int], None],
) -> None:
    """`play` returns a round's figures for the `curve`, or None once nothing is left to ask.

    Each round has a random stream of its own, so one that was cut short asks the same questions again, for free.
    """
    for number in numbers:
        with seeded(arena.rng("round", number)):
            figures = play(number)
        if figures is None:
            break
        arena.record_curve(curve, number, **figures, **surrogates.measure(arena, _MEASURED))
        save(number)
    surrogates.measure(arena)
