import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from feint.report.similarity import ssim


def textbook_ssim(a, b):
    """Equation 13 of the paper, through SciPy's filter, away from the borders."""
    x, y = a.astype(float), b.astype(float)

    def mean(values):
        return gaussian_filter(values, 1.5, radius=5, axes=(2, 3))[:, :, 5:-5, 5:-5]

    mx, my = mean(x), mean(y)
    vx, vy, cov = mean(x * x) - mx**2, mean(y * y) - my**2, mean(x * y) - mx * my
    c1, c2 = 6.5025, 58.5225
    return ((2 * mx * my + c1) * (2 * cov + c2) / ((mx**2 + my**2 + c1) * (vx + vy + c2))).mean(axis=(1, 2, 3))


@pytest.mark.parametrize("shape", [(3, 1, 28, 28), (2, 3, 19, 40), (1, 3, 11, 11)])
def test_agrees_with_the_formula(shape):
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, shape, np.uint8)
    b = np.clip(a + rng.normal(10, 40, shape), 0, 255).astype(np.uint8)
    assert ssim(a, b) == pytest.approx(textbook_ssim(a, b), abs=1e-9)


def test_flat_images_differ_in_luminance_alone():
    dark, light = np.full((2, 1, 1, 4, 4), 50, np.uint8) * np.uint8([1, 2]).reshape(2, 1, 1, 1, 1)
    assert ssim(dark, light) == pytest.approx([(2 * 50 * 100 + 6.5025) / (50**2 + 100**2 + 6.5025)])


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 2), st.sampled_from([1, 3]), st.integers(1, 14), st.integers(1, 14))
def test_is_symmetric_bounded_and_one_for_equals_at_any_size(count, channels, height, width):
    a, b = np.random.default_rng(height * width).integers(0, 256, (2, count, channels, height, width), np.uint8)
    assert ssim(a, a) == pytest.approx(np.ones(count))
    assert ssim(a, b) == pytest.approx(ssim(b, a))
    assert (np.abs(ssim(a, b)) <= 1 + 1e-9).all()


def test_refuses_floats_and_unequal_shapes():
    pixels = np.zeros((1, 1, 8, 8), np.uint8)
    for other in (pixels / 255, pixels[..., :4]):
        with pytest.raises(ValueError, match="uint8 NCHW"):
            ssim(pixels, other)
