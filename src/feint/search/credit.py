"""What each of a few changed pixels is worth, as the answers show it."""

import statistics

import numpy as np

from feint.threat import Floats, Ints

_LEAST = 1e-3
_NEWS = 0.5
"""The weight of the latest measurement."""


class Credit:
    """Pixels' effects on the loss roughly add up, and a random new pixel has next to none.

    So a swap that fails measures the pixels that it took out, at no further query.
    """

    def __init__(self) -> None:
        self._worth: dict[int, float] = {}

    def of(self, pixels: Ints) -> Floats:
        """By flat index. One that has not been measured is taken to be typical."""
        typical = statistics.median([self._worth[at] for at in pixels.tolist() if at in self._worth] or [_LEAST])
        return np.array([max(_LEAST, self._worth.get(at, typical)) for at in pixels.tolist()], np.float32)

    def update(self, best: Floats, tried: Floats, rise: float) -> None:
        """The change `tried` had a loss `rise` above that of the change `best`."""
        differs = (best != tried).any(axis=0)
        used, added = np.flatnonzero(best.any(axis=0)), np.flatnonzero(differs & tried.any(axis=0))
        swapped = differs.ravel()[used]
        worth = self.of(used)[swapped]
        if rise <= 0:
            self._worth |= dict.fromkeys(added.tolist(), float(worth.sum() - rise) / max(1, len(added)))
            return
        for pixel, measured in zip(used[swapped].tolist(), (rise * worth / worth.sum()).tolist(), strict=True):
            known = self._worth.get(pixel, measured)
            self._worth[pixel] = known + _NEWS / len(worth) * (measured - known)
