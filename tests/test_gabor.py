"""Gabor patches, against a model that answers to the energy of one wave and has no gradient at a flat image."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import feint
from feint.search.gabor import Patch

SIDE = 16
WAVE = np.exp(2j * np.pi * (5 * np.arange(SIDE)[:, None] - 3 * np.arange(SIDE)) / SIDE)
COLOUR = np.array([1, -1, 1]) / 3


def tuned_to_a_wave(batch):
    """Class 1 needs 60% of the amplitude that a bound of 8/255 allows."""
    amplitude = np.abs(np.einsum("nchw,c,hw->n", batch, COLOUR, WAVE)) / SIDE**2
    return 10 * np.stack([np.full_like(amplitude, 0.6), amplitude / (2 / np.pi * 8 / 255)], axis=1)


def test_patches_find_the_wave_that_a_model_answers_to():
    images = np.broadcast_to(np.arange(100, 140, 2, dtype=np.uint8)[:, None, None, None], (20, SIDE, SIDE, 3))

    def success(gabor):
        settings = {"learn": False, "reuse": False, "gabor": gabor}
        options = {"eps": "8/255", "access": "label", "budget": 3000, "report_images": False}
        return feint.audit(tuned_to_a_wave, images, np.zeros(20, int), settings=settings, **options).success_rate

    assert success(gabor=True) >= 0.9
    assert success(gabor=False) <= 0.3


@given(st.sampled_from([1, 3]), st.integers(1, 40), st.integers(1, 40), st.integers(0, 999))
def test_a_patch_fits_any_image_and_keeps_to_its_height(channels, height, width, seed):
    rng = np.random.default_rng(seed)
    patch = Patch.random(channels, rng).varied(rng)
    placed = patch.placed((channels, height, width), rng)
    assert placed.shape == (channels, height, width)
    assert placed.dtype == np.float32
    assert np.sqrt(np.square(placed).mean(0)).max() <= patch.height * 1.001
