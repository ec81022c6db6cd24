"""How much image data feint accepts."""

import math

import numpy as np

from feint.errors import InputError
from feint.threat import Pixels

MAX_PICTURE_PIXELS = 150_000_000
MAX_SET_BYTES = 16 * 2**30


def check_bytes(size: int, name: str, remedy: str) -> None:
    if size > MAX_SET_BYTES:
        needed, allowed = size / 2**30, MAX_SET_BYTES >> 30
        raise InputError(f"{name} would take {needed:,.1f} GiB, over the limit of {allowed} GiB; {remedy}")


def allocate(shape: tuple[int, ...], name: str) -> Pixels:
    remedy = "take fewer images with --limit, or smaller ones with --size"
    check_bytes(math.prod(shape), name, remedy)
    try:
        return np.empty(shape, np.uint8)
    except MemoryError as error:
        raise InputError(f"{name} does not fit in memory; {remedy}") from error
