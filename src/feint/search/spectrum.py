"""The cosine basis in bands of frequency and colour, and how strongly a model answers to each band."""

import math
from functools import cache

import numpy as np

from feint.threat import Floats, Ints

_BANDS = 8
"""Along each axis. They widen with the frequency."""
_OPPONENT_COLOURS = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]], np.float32) / np.sqrt([[3], [2], [6]], dtype="f")
_KNEE, _COLOUR_POWER = 0.25, 0.3
_FIRST_STRENGTH = 2
_SHARED_DOUBT, _BAND_DOUBT = 0.5, 0.6
_BAND_REACH, _ACROSS_COLOURS = 1.5, 0.3
"""What is learnt of one band carries over this many bands, and by this share to the other colours."""
_TOLD = 1.5
"""What a measurement takes off a coefficient's strength. Some is left, since the gradient changes along the way."""
_MEAN_LOG_SIZE, _LOG_SIZE_VARIANCE = -0.635, 1.234
"""Of the logarithm of a standard normal's size."""


class Spectrum:
    """A Gaussian belief about each band's strength: the log of the deviation of the gradient's coefficients in it.

    Models differ in this far more than one model's images do, so all of an audit's images share one.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        channels, height, width = self._shape = shape
        self._colours = colour_basis(channels)
        rows, columns = _bands(height), _bands(width)
        self._bands = [(colour, down, across) for colour in range(channels) for down in rows for across in columns]
        self.sizes = np.array([len(down) * len(across) for _, down, across in self._bands])
        colours, *places = np.indices((channels, len(rows), len(columns))).reshape(3, -1)
        frequencies = [math.hypot(down.mean() / height, across.mean() / width) for _, down, across in self._bands]
        power = usual_power(colours, np.array(frequencies))
        self._strengths: Floats = np.log(_FIRST_STRENGTH * np.sqrt(power / np.average(power, weights=self.sizes)))
        apart = sum((place[:, None] - place) ** 2 for place in places)
        alike = np.exp(-apart / (2 * _BAND_REACH**2)) * np.where(colours[:, None] == colours, 1, _ACROSS_COLOURS)
        self._covariance = (_SHARED_DOUBT**2 + _BAND_DOUBT**2 * alike).astype(np.float32)

    def choose(self, measured: Ints, rng: np.random.Generator) -> int:
        """The band with most left to tell, by optimistic sampling, given the probes that each has had."""
        hope = np.sqrt(np.abs(self._covariance.diagonal())) * np.abs(rng.standard_normal(len(measured)))
        return int((self._strengths + hope - _TOLD * (measured // self.sizes)).argmax())

    def cosine(self, band: int, number: int) -> Floats:
        """A band's members have unit length, and come round again after the last."""
        colour, down, across = self._bands[band]
        row, column = divmod(number % (len(down) * len(across)), len(across))
        plane = np.outer(_cosines(self._shape[1])[down[row]], _cosines(self._shape[2])[across[column]])
        return np.asarray(self._colours[colour][:, None, None] * plane)

    def learn(self, band: int, number: int, coefficient: float) -> None:
        """A step of a Kalman filter. A member that has been measured before says little of its band."""
        if number < self.sizes[band]:
            link = self._covariance[band].copy()
            gain = link / (link[band] + _LOG_SIZE_VARIANCE)
            self._strengths += gain * (math.log(abs(coefficient) + 0.01) - _MEAN_LOG_SIZE - self._strengths[band])
            self._covariance -= np.outer(gain, link)


def usual_power(colours: Ints, frequencies: Floats) -> Floats:
    """A first guess at a gradient's spectrum. Colour 0 is brightness, and the highest frequency is 1."""
    return np.asarray(np.where(colours, _COLOUR_POWER, 1) / (1 + (frequencies / _KNEE) ** 2))


def colour_basis(channels: int) -> Floats:
    """Brightness and two opponent colours, in which a gradient's channels are nearly independent."""
    return _OPPONENT_COLOURS if channels == 3 else np.eye(channels, dtype=np.float32)


def _bands(side: int) -> list[Ints]:
    numbers = (_BANDS * np.sqrt(np.arange(side) / side)).astype(int)
    return [np.flatnonzero(numbers == number) for number in np.unique(numbers)]


@cache
def _cosines(side: int) -> Floats:
    waves = np.cos(np.pi * np.arange(side)[:, None] * (np.arange(side) + 0.5) / side)
    return np.asarray(waves / np.linalg.norm(waves, axis=1, keepdims=True), np.float32)
