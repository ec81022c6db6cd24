"""An evolution strategy that corrects a direction with every label, good or bad.

The model's gradient is taken to be the direction plus Gaussian noise with a known spectrum. Each probe adds a sample of
that noise, and its answer moves the direction as one step of a Kalman filter would. The probes' radius follows the
boundary, so that each answer is worth a full bit.
"""

import math
from dataclasses import dataclass

import numpy as np

from feint.search.case import Case, Search, standardised
from feint.search.spectrum import colour_basis, usual_power
from feint.search.state import SearchState, offer_and_measure
from feint.threat import Floats

_NOISE = 0.6
"""Of a probe, as a share of the direction."""
_GAIN = 1.7
"""The length of a step. It grows with how large the direction's error is thought to be, beside the direction."""
_USUAL, _PACE = 0.2, 0.03
_RADIUS_STEP = 0.008
_PROBES_PER_OFFER = 20
WELL_ESTIMATED = 100
"""The labels after which a direction is worth more than any one step away from it."""
_KEPT_WHEN_REFUSED = 0.9


class Noise:
    """A stationary noise whose spectrum is the geometric mean of a usual one and that of the surrogates' gradients.

    Theirs alone is too narrow: the noise stands for what they miss. It must not learn from searched directions, which
    are made of this noise and would narrow it without end.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._colours = shape, colour_basis(shape[0])
        frequencies = 2 * np.hypot(np.fft.fftfreq(shape[1])[:, None], np.fft.rfftfreq(shape[2]))
        usual = usual_power(np.arange(shape[0])[:, None, None], frequencies)
        self._power = self._seen = self._usual = (usual / usual.mean()).astype(np.float32)

    def learn(self, gradient: Floats) -> None:
        seen = np.square(np.abs(self._forward(standardised(gradient))))
        self._seen = self._seen + _PACE * ((1 - _USUAL) * seen + _USUAL * self._usual - self._seen)
        power = np.sqrt(self._seen * self._usual)
        self._power = power / power.mean()

    def sample(self, rng: np.random.Generator) -> Floats:
        white = rng.standard_normal((*self._power.shape, 2), np.float32).view(np.complex64)[..., 0]
        return self._backward(white * np.sqrt(self._power / 2))

    def times(self, change: Floats) -> Floats:
        return self._backward(self._forward(change) * self._power)

    def _forward(self, change: Floats) -> np.ndarray:
        return np.fft.rfft2((self._colours @ change.reshape(len(change), -1)).reshape(self._shape), norm="ortho")

    def _backward(self, frequencies: np.ndarray) -> Floats:
        planes = np.fft.irfft2(frequencies, self._shape[1:], norm="ortho")
        return np.asarray(self._colours.T @ planes.reshape(len(planes), -1)).reshape(self._shape)


@dataclass
class Evolution:
    """What one image's search keeps between turns."""

    correction: Floats | float = 0.0
    """Learnt from the probes, but not yet shown to give a better point."""
    stretch: float = 1.1
    """The probes' radius over the point's. Noise weakens a direction, so its boundary lies further out."""

    def turn(self, case: Case, state: SearchState, noises: Noise, probes: int) -> Search:
        for done in range(0, probes, _PROBES_PER_OFFER):
            yield from self._correct(case, state, noises, min(_PROBES_PER_OFFER, probes - done))

    def _correct(self, case: Case, state: SearchState, noises: Noise, probes: int) -> Search:
        base, radius = state.direction, state.distance
        for _ in range(probes):
            mean, reach = base + self.correction, radius * self.stretch
            noise = case.masked(noises.sample(case.rng)) * np.float32(_NOISE * math.sqrt(np.mean(np.square(mean))))
            answer = yield case.along(mean + noise, reach)
            state.learn(case, mean + noise, reach, answer)
            sign = 1 if case.meets(answer) else -1
            state.evidence += 1
            self.stretch = min(max(self.stretch * math.exp(-sign * (_RADIUS_STEP + 0.1 / state.evidence)), 0.7), 2)
            asked, opposite = (case.feasible(case.steepest(way, reach)) for way in (mean + noise, mean - noise))
            step = case.masked(noises.times(asked - opposite))
            if (spread := float(np.vdot(step, asked - opposite))) > 0:
                self.correction = self.correction + step * np.float32(sign * _GAIN / math.sqrt(spread))
        mean = base + self.correction
        if (yield from offer_and_measure(case, state, mean, 0.02)):
            self.correction = 0.0
        else:
            # A probe may have become the best point meanwhile.
            self.correction = (mean - state.direction) * np.float32(_KEPT_WHEN_REFUSED)
