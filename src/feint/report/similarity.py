"""Structural similarity (Wang, Bovik, Sheikh and Simoncelli, 2004)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feint.threat import WHITE, Floats, Pixels

_WINDOW, _DEVIATION = 11, 1.5
_C1, _C2 = (0.01 * WHITE) ** 2, (0.03 * WHITE) ** 2


def ssim(a: Pixels, b: Pixels) -> Floats:
    """The mean SSIM of each pair of uint8 NCHW images: 1 for equal images, and at least −1.

    It is averaged over channels and over every place where the 11×11 Gaussian window fits.
    The window is cut down for a smaller image.
    """
    if a.shape != b.shape or a.ndim != 4 or a.dtype != np.uint8 or b.dtype != np.uint8:
        raise ValueError(f"ssim takes uint8 NCHW arrays of one shape, not {a.dtype} {a.shape} and {b.dtype} {b.shape}")
    windows = [_gaussian(min(_WINDOW, side)) for side in a.shape[2:]]
    return np.array([_pair(x.astype(float), y.astype(float), windows) for x, y in zip(a, b, strict=True)])


def _gaussian(size: int) -> Floats:
    weights: Floats = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / _DEVIATION) ** 2)
    return weights / np.sum(weights)


def _pair(x: Floats, y: Floats, windows: list[Floats]) -> float:
    moments = np.stack([x, y, x * x + y * y, x * y])
    for window in windows:
        # Filtering down the columns is a fast matrix product, so each side takes its turn as the columns.
        moments = (sliding_window_view(moments, len(window), axis=-2) @ window).swapaxes(-1, -2).copy()
    mean_x, mean_y, squares, product = moments
    squared_means, product_of_means = mean_x**2 + mean_y**2, mean_x * mean_y
    luminance = (2 * product_of_means + _C1) / (squared_means + _C1)
    structure = (2 * (product - product_of_means) + _C2) / (squares - squared_means + _C2)
    return float(np.mean(luminance * structure))
