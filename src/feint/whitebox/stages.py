"""The descents that make up the reference, in order, and which images get each."""

from dataclasses import dataclass
from math import inf

NAME = "apgd-1"
"""Changes with the stages, since figures and saved progress are those of one suite."""


@dataclass(frozen=True)
class Stage:
    steps: int
    gap: float = inf
    """Only for images that kept at most this share of their clean margin in every descent so far."""
    rivals: tuple[int | None, ...] = (None,)
    """One descent for each: towards the wrong class of this rank, towards the CLOSEST, or on cross-entropy."""
    soft: bool = True
    """Whether ReLUs start with smooth gradients, which sharpen to the exact ones."""
    from_original: bool = False
    """Else from a random point."""
    size: float = 2
    """Of the first step, as a share of the radius."""


CLOSEST = -1
"""The wrong class that has come nearest to winning."""

BOUNDED = (
    Stage(10, soft=False, from_original=True, size=1),
    Stage(20),
    Stage(15, 0.5, (0,), size=1),
    Stage(12, 0.25, (1, 2), size=1),
    Stage(40, 0.2, (CLOSEST,)),
    Stage(12, 0.05, (3, 4, 5, 6, 7, 8), size=1),
    Stage(70, 0.05, (CLOSEST, CLOSEST, None)),
)
UNBOUNDED = (
    Stage(40, soft=False, from_original=True, size=1),
    Stage(40, size=1),
    Stage(30, rivals=(0, 1), size=1),
    Stage(60, rivals=(CLOSEST,), size=1),
)
PIXELS = (Stage(25), Stage(80), Stage(150, 0.8, (CLOSEST,)), Stage(150, 0.3, (None, 0)))
PATCHES = (
    Stage(20, from_original=True),
    Stage(25, rivals=(None, 0)),
    Stage(25, 0.8, (1, CLOSEST, None)),
    Stage(40, 0.5, (CLOSEST, CLOSEST, 2, None)),
    Stage(60, 0.25, (CLOSEST, CLOSEST, CLOSEST, None)),
)
"""Each descent starts out with a liking for other places."""
GAP_OF_THE_BROKEN = 0.2
"""An image that queries broke counts as this close, so that gradients get a fair try before they are called masked."""
