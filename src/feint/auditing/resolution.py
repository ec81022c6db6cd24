"""Finds from a service's scores how much of a photograph its model sees, and how sharply."""

import math
from collections.abc import Callable, Sequence
from functools import partial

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
_USUAL_SIDES = (28, 32, 48, 64, 96, 112, 128, 160, 192, 224, 240, 256, 288, 299, 320, 384, 448, 512)
_CANDIDATES = 7
QUERIES = _PHOTOS * (len(_SIDES) + 2 + 2 * _CANDIDATES)
_VANISHED = 0.35
_CYCLES = 0.6
"""For each pixel of a side. Resizing to it lets a little of such a grating through, and nearly none of a finer."""
_LEVELS = 32
_NOTICED = 0.25
"""Of the largest effect."""
_CLEAR_OF_THE_MIDDLE = 0.04


def find_view(photos: Photos, ask: Callable[[Pixels], Answers]) -> Pipeline | None:
    """A grating that is too fine for the model leaves its scores alone, as does paint on margins that are cropped.

    None if the answers do not tell.
    """
    largest = sorted(range(len(photos)), key=lambda at: (-min(photos.sizes[at]), -max(photos.sizes[at])))[:_PHOTOS]
    shortest = min(min(photos.sizes[at]) for at in largest)
    if not (sides := [side for side in _SIDES if 2 * _CYCLES * side <= shortest]):
        return None

    def effects(changes: Sequence[Callable[[Pixels], Pixels]]) -> Floats:
        """The mean over the photographs. Their own answers are paid for once."""
        found = []
        for photo in (to_pixels(photos.decoded(at), None) for at in largest):
            answers = Answers.join([ask(photo[None]), *(ask(change(photo)[None]) for change in changes)])
            found.append(np.zeros(len(changes)) if answers.scores is None else _effects(answers.scores))
        return np.asarray(np.mean(found, axis=0))

    if ask(to_pixels(photos.decoded(largest[0]), None)[None]).scores is None:
        return None
    margins, *gratings = effects([_with_painted_margins, *(partial(_with_grating, _CYCLES * side) for side in sides)])
    if not (most := max(gratings)):
        return None
    rough = max(side for side, effect in zip(sides, gratings, strict=True) if effect >= _NOTICED * most)
    side = _exact_side(rough, shortest, effects) or (min(_SIDES[-1], shortest) if rough == sides[-1] else rough)
    has_margins = all(max(photos.sizes[at]) > 1.15 * min(photos.sizes[at]) for at in largest)
    is_cropped = has_margins and margins < _NOTICED / 8 * most
    return Pipeline.parse(f"resize:{side},crop:{side}") if is_cropped else whole_view(side)


def _exact_side(rough: int, shortest: int, effects: Callable[[list[Callable[[Pixels], Pixels]]], Floats]) -> int | None:
    """A grating with a period of exactly two of the model's pixels vanishes when its zeros fall on their centres."""
    sides = sorted((side for side in _USUAL_SIDES if side < shortest), key=lambda side: abs(math.log(side / rough)))
    phases = (0, np.pi / 2)
    found = effects([partial(_with_grating, side / 2, phase=phase) for side in sides[:_CANDIDATES] for phase in phases])
    on_zeros, on_peaks = found.reshape(-1, 2).T
    gains = (_VANISHED * on_peaks - on_zeros).tolist()
    return sides[int(np.argmax(gains))] if gains and max(gains) > 0 else None


def _effects(scores: Floats) -> Floats:
    """How far each answer lies from the first, in the classes that both show."""
    with np.errstate(invalid="ignore"):
        return np.asarray(np.abs(np.nan_to_num(scores[1:] - scores[0], posinf=0, neginf=0)).mean(axis=1))


def _with_grating(cycles: float, photo: Pixels, phase: float = 0) -> Pixels:
    """Along the shorter side, which every way of resizing spreads evenly over the model's pixels."""
    length = min(photo.shape[1:])
    wave = np.rint(_LEVELS * np.cos(2 * np.pi * cycles * (np.arange(length) + 0.5) / length + phase)).astype(np.int16)
    return np.asarray((photo + (wave[:, None] if length == photo.shape[1] else wave)).clip(0, WHITE), np.uint8)


def _with_painted_margins(photo: Pixels) -> Pixels:
    """All but the middle square, in its negative."""
    middle = (0.5 + _CLEAR_OF_THE_MIDDLE) * min(photo.shape[1:])
    rows, columns = (np.abs(np.arange(length) - length / 2) > middle for length in photo.shape[1:])
    return np.where(rows[:, None] | columns, WHITE - photo, photo)
