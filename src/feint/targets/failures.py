"""Other libraries' exceptions, and the user's own, as one line."""

from collections.abc import Iterator
from contextlib import contextmanager

from feint.errors import FeintError, InputError

_LONGEST_CAUSE = 300


def cause_of(error: BaseException) -> str:
    cause = " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
    return cause if len(cause) <= _LONGEST_CAUSE else cause[:_LONGEST_CAUSE] + "…"


@contextmanager
def refusing(what_failed: str) -> Iterator[None]:
    """For loaders, which raise every kind of exception on a bad file."""
    try:
        yield
    except FeintError:
        raise
    except Exception as error:
        raise InputError(f"{what_failed} ({cause_of(error)})") from error
