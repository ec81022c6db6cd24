"""An evolution strategy that corrects a direction with every answer, good or bad. Labels or scores.

The model's gradient is taken to be the direction plus Gaussian noise with a known spectrum. Each probe adds a sample of
that noise, and its answer moves the direction as one step of a Kalman filter would. With labels, the probes' radius
follows the boundary, so that each answer is worth a full bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from feint.search.case import Case, Search, standardised
from feint.search.scores import loss, shows_goal
from feint.search.state import SearchState, offer_and_measure
from feint.threat import Floats

_NOISE = 0.7
"""Of a probe, as a share of the direction."""
_GAIN = 1.7
"""How large the direction's error is thought to be, as a multiple of the direction itself."""
_ENV = 0.3
_RADIUS_STEP = 0.025
_BASELINE_PACE, _SPREAD_PACE = 0.15, 0.05
_KEPT_WHEN_REFUSED = 0.9
_OPPONENT_COLOURS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]], np.float32) / np.sqrt([[3], [2], [6]], dtype="f")


class Spectrum:
    """The covariance of a stationary noise: its power by spatial frequency, in brightness and two colour channels."""

    def __init__(self, directions: Sequence[Floats]) -> None:
        """Flatter than that of `directions`, since their strongest frequencies are the best known already."""
        self._shape = directions[0].shape
        self._colours = _OPPONENT_COLOURS if self._shape[0] == 3 else np.eye(self._shape[0], dtype=np.float32)
        power = np.sqrt(sum(np.square(np.abs(self._forward(standardised(each)))) for each in directions) + 1e-9)
        self._power = (power / power.mean()).astype(np.float32)
        self._amplitude = np.sqrt(self._power / 2)

    def sample(self, rng: np.random.Generator) -> Floats:
        white = rng.standard_normal((*self._power.shape, 2), np.float32).view(np.complex64)[..., 0]
        return self._backward(white * self._amplitude)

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
    handicap: float = 0.0
    """The mean loss of the probes over the point's."""
    variance: float = 0.0
    probes: int = 0

    def turn(self, case: Case, state: SearchState, spectrum: Spectrum, probes: int) -> Search:
        base, scored, base_loss = state.direction, state.scored, state.loss
        radius, envelope = state.radius if scored else state.distance, case.masked(_envelope(base))
        for _ in range(probes):
            mean = base + self.correction
            noise = spectrum.sample(case.rng) * envelope * np.float32(_NOISE * math.sqrt(np.mean(np.square(mean))))
            reach = radius if scored else radius * self.stretch
            answer = yield case.along(mean + noise, reach)
            state.learn(case, mean + noise, reach, answer)
            if scored:
                value = loss(case, answer)
                surprise = self._score_surprise(value - base_loss) if shows_goal(value) else 0
            else:
                surprise = self._label_surprise(case.meets(answer))
            asked = case.feasible(case.steepest(mean + noise, reach)) - case.feasible(
                case.steepest(mean - noise, reach)
            )
            step = envelope * spectrum.times(envelope * asked)
            if (spread := float(np.vdot(step, asked))) > 0:
                self.correction = self.correction + step * np.float32(_GAIN * surprise / math.sqrt(spread))
        mean = base + self.correction
        if (yield from offer_and_measure(case, state, mean, 0.02)):
            self.correction = 0.0
        else:
            # A probe may have become the best point meanwhile.
            self.correction = (mean - state.direction) * np.float32(_KEPT_WHEN_REFUSED)

    def _label_surprise(self, met: bool) -> float:
        self.probes += 1
        self.stretch *= math.exp((_RADIUS_STEP + 0.1 / self.probes) * (-1 if met else 1))
        self.stretch = min(max(self.stretch, 0.7), 2)
        return 0.8 if met else -0.8

    def _score_surprise(self, excess: float) -> float:
        """By how many deviations a probe did better than the probes before it."""
        self.probes += 1
        gain = self.handicap - excess
        self.handicap -= max(_BASELINE_PACE, 1 / self.probes) * gain
        if self.probes == 1:
            return 0
        self.variance += max(_SPREAD_PACE, 1 / (self.probes - 1)) * (gain**2 - self.variance)
        return gain / math.sqrt(self.variance) if self.variance else 0


def _envelope(direction: Floats) -> Floats:
    """The error is larger where the direction is."""
    _, height, width = direction.shape
    energy = blur(height) @ np.square(direction).mean(axis=0) @ blur(width).T
    return standardised((energy + 1e-6 * energy.mean() + 1e-12) ** (_ENV / 2))


@cache
def blur(side: int) -> Floats:
    weights = (np.abs(np.arange(side)[:, None] - np.arange(side)) <= 2).astype(np.float32)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
