"""The bound as users write it. NumPy is not needed, so that a mistake is refused at once."""

from fractions import Fraction

from feint.errors import InputError

WHITE = 255
COUNTED = {"l0": "the number of pixels that may change", "patch": "the side of the square in pixels"}
"""The norms whose bound is a count, and what it counts."""


def parse_bound(norm: str, eps: float | str) -> float | None:
    """From `0.3` or `8/255`. None for `min` and `none`."""
    if norm not in ("linf", "l2", *COUNTED):
        raise InputError(f"--norm is linf, l2, l0 or patch, not {norm!r}")
    if eps in ("min", "none"):
        return None
    try:
        bound = float(Fraction(str(eps)))
    except ValueError, ZeroDivisionError, OverflowError:
        raise InputError(f"--eps is a decimal, a fraction such as 8/255, min or none, not {eps!r}") from None
    if norm in COUNTED and not (bound >= 1 and bound.is_integer()):
        raise InputError(f"under --norm {norm}, --eps is {COUNTED[norm]}: a whole number from 1, not {eps}")
    if norm == "linf" and bound >= 1:
        raise InputError(f"--eps is in pixel units on [0, 1], so {eps} allows any image; did you mean {eps}/255?")
    if bound * WHITE < 1 - 1e-4:
        raise InputError(f"--eps {eps} is under one grey level (1/255), so no 8-bit image could change")
    return bound
