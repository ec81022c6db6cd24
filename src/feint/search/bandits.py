"""Bandits with time and data priors (Ilyas, Engstrom and Madry, 2019). Scores, L∞ or L2."""

from functools import partial

import numpy as np

from feint.constraints import Room
from feint.search.case import Case, Search, standardised
from feint.search.scores import Climb, follow_scores
from feint.threat import Floats

TILES = 16
_EXPLORATION = 0.15
_MEMORY = 0.99
_RATE = 0.4
_FIRST_WEIGHT = 15


def bandits(case: Case, *, tiles: int = TILES) -> Search:
    """The gradient is taken to be constant within each of `tiles` × `tiles` cells."""
    return follow_scores(case, partial(_climb, case, tiles), None)


def _climb(case: Case, tiles: int, radius: float, first: Floats | None) -> Climb:
    """Two opposite probes correct the prior, a running guess at the way down, and the image steps along it."""
    channels, height, width = case.image.shape
    rows, columns = (np.arange(side) * min(tiles, side) // side for side in (height, width))

    def stride(tiled: Floats) -> Floats:
        heading = case.masked(tiled[:, rows][:, :, columns])
        # A stride starts from the changed image, so the room that the original has would bar the way back.
        return np.asarray(case.threat.constraint.steepest(heading, radius, Room(-radius, radius)))

    cells = (channels, int(rows[-1]) + 1, int(columns[-1]) + 1)
    prior: Floats = np.zeros(cells, np.float32)
    if first is not None:
        # The change that worked at the last radius is the best guess that there is.
        prior = _FIRST_WEIGHT * standardised(
            np.eye(cells[1], dtype="f")[rows].T @ first @ np.eye(cells[2], dtype="f")[columns]
        )
    change, typical = np.zeros_like(case.origin) if first is None else first, 0.0
    while True:
        guess = case.rng.standard_normal(cells, np.float32)
        offset = _EXPLORATION * stride(guess)
        forward = yield case.within(change + offset, radius)
        backward = yield case.within(change - offset, radius)
        # Differences are scaled by their recent size, so that no setting depends on the scale of the scores.
        typical = 0.9 * typical + 0.1 * abs(backward - forward) if typical else abs(backward - forward)
        prior = _MEMORY * prior + guess * ((backward - forward) / (typical or 1.0))
        change = case.project(case.feasible(change + _RATE * stride(prior)), radius)
