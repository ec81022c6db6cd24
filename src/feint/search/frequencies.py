"""Measures the model's gradient one cosine at a time from its scores, after SimBA-DCT (Guo et al., 2019).

The gradient is taken to be the best direction plus an error with the model's spectrum, so each probe goes where that
error is likely to be largest. Against a smooth model, a hundred of them find most of the gradient.
"""

import math

import numpy as np

from feint.search.case import Case, Search, length, standardised
from feint.search.scores import loss, shows_goal
from feint.search.spectrum import Spectrum
from feint.search.state import SearchState, offer
from feint.threat import Floats

_AMPLITUDE, _LEAST_AMPLITUDE = 0.2, 0.8
"""A cosine's root mean square: a share of the change's, but enough grey levels to survive rounding."""
_KEPT_WHEN_REFUSED = 0.8


class FrequencySearch:
    """What one image's search keeps between turns. Gradients are scaled to give the best point an effect of 1."""

    def __init__(self, spectrum: Spectrum) -> None:
        self._spectrum = spectrum
        self._measured = np.zeros(len(spectrum.sizes), np.int64)
        """The probes that each band has had."""
        self._correction: Floats | float = 0.0
        """Learnt from the probes, but not yet shown to give a better point."""

    def turn(self, case: Case, state: SearchState, clean_loss: float, probes: int) -> Search:
        best = case.feasible(case.steepest(state.direction, state.radius))
        known = state.direction / np.float32(max(float(np.vdot(state.direction, best)), 1e-6))
        gradient, centre = known + self._correction, case.along(known + self._correction, state.radius)
        if not shows_goal(before := loss(case, (yield centre))):
            return
        # A point that is no better than the clean image still needs a scale.
        effect, change = max(clean_loss - state.loss, 0.02 * abs(state.loss), 1e-6), centre - case.origin
        amplitude = np.float32(max(_AMPLITUDE * length(change), _LEAST_AMPLITUDE * math.sqrt(len(case.free))))
        usual = length(known) / math.sqrt(known.size) or 1
        for _ in range(probes):
            band = self._spectrum.choose(self._measured, case.rng)
            cosine = case.masked(self._spectrum.cosine(band, int(self._measured[band])))
            cosine *= np.float32((1 if case.rng.random() < 0.5 else -1) / (length(cosine) or 1))
            probe = case.apply(change + amplitude * cosine)
            added = probe - case.origin - change
            self._measured[band] += 1
            # A mask, or pixels that are black or white, may leave too little of the cosine.
            if (size := np.vdot(added, cosine)) > amplitude / 10 and shows_goal(after := loss(case, (yield probe))):
                error = float((before - after) / effect - np.vdot(gradient, added)) / float(size)
                gradient += np.float32(error) * cosine
                self._spectrum.learn(band, int(self._measured[band]) - 1, error / usual)
        kept = yield from offer(case, state, standardised(gradient))
        self._correction = 0.0 if kept else (gradient - known) * np.float32(_KEPT_WHEN_REFUSED)
