"""Finds from a service's scores how much of a photograph its model sees, and how sharply."""

from collections.abc import Callable

import numpy as np

from feint.answers import Answers
from feint.auditing.loading import whole_view
from feint.images.photos import Photos
from feint.images.pictures import to_pixels
from feint.images.pipeline import Pipeline
from feint.threat import WHITE, Floats, Pixels

STAGE = "resolution"

_SIDES = (32, 48, 64, 96, 128, 160, 224, 299, 384)
_PHOTOS = 3
QUERIES = _PHOTOS * (len(_SIDES) + 2)
_CYCLES = 0.6
"""For each pixel of a side. Resizing to that side lets a little of such a grating through, and nearly none of a finer."""
_LEVELS = 24
_NOTICED = 0.25
"""Of the largest effect."""
_CLEAR_OF_THE_MIDDLE = 0.04


def find_view(photos: Photos, ask: Callable[[Pixels], Answers]) -> Pipeline | None:
    """A grating that is too fine for the model leaves its scores alone, as does paint on margins that are cropped.

    None if the answers do not tell.
    """
    largest = sorted(range(len(photos)), key=lambda at: (-min(photos.sizes[at]), -max(photos.sizes[at])))[:_PHOTOS]
    shortest = min(min(photos.sizes[at]) for at in largest)
    sides, effects = [side for side in _SIDES if 2 * _CYCLES * side <= shortest], []
    for at in largest if sides else ():
        photo = to_pixels(photos.decoded(at), None)
        answers = ask(np.stack([photo, _with_painted_margins(photo), *(_with_grating(photo, side) for side in sides)]))
        if answers.scores is None:
            return None
        effects.append(_effects(answers.scores))
    if not effects or not (margins_and_gratings := np.mean(effects, axis=0))[1:].any():
        return None
    margins, *gratings = margins_and_gratings / margins_and_gratings[1:].max()
    side = max(side for side, effect in zip(sides, gratings, strict=True) if effect >= _NOTICED)
    if side == sides[-1]:
        side = min(_SIDES[-1], shortest)
    has_margins = all(max(photos.sizes[at]) > 1.15 * min(photos.sizes[at]) for at in largest)
    return Pipeline.parse(f"resize:{side},crop:{side}") if has_margins and margins < _NOTICED / 8 else whole_view(side)


def _effects(scores: Floats) -> Floats:
    """How far each answer lies from the first, in the classes that both show."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(np.nan_to_num(scores[1:] - scores[0], posinf=0, neginf=0)).mean(axis=1))


def _with_grating(photo: Pixels, side: int) -> Pixels:
    step = 2 * np.pi * _CYCLES * side / min(photo.shape[1:])
    rows, columns = ((_LEVELS * np.cos(step * np.arange(length))).astype(np.int16) for length in photo.shape[1:])
    return np.asarray((photo + rows[:, None] + columns).clip(0, WHITE), np.uint8)


def _with_painted_margins(photo: Pixels) -> Pixels:
    """All but the middle square, in its negative."""
    middle = (0.5 + _CLEAR_OF_THE_MIDDLE) * min(photo.shape[1:])
    rows, columns = (np.abs(np.arange(length) - length / 2) > middle for length in photo.shape[1:])
    return np.where(rows[:, None] | columns, WHITE - photo, photo)
