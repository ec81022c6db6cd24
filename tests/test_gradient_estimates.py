"""The searches that estimate a model's gradient, on linear models, whose gradient is known."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feint.answers import Answers
from feint.search.case import Case, standardised, to_pixels, unit
from feint.search.evolution import Evolution, Noise
from feint.search.frequencies import FrequencySearch
from feint.search.spectrum import Spectrum
from feint.search.state import SearchState, offer, offer_and_measure
from feint.threat import Threat

SHAPE = (3, 12, 12)


class Linear:
    """Class 1 gains on class 0 along `gradient`, and passes it at an L∞ distance of 10 at best."""

    def __init__(self, access, norm="linf", mask=None):
        rng = np.random.default_rng(0)
        self.gradient = rng.standard_normal((3, 4, 4)).repeat(3, 1).repeat(3, 2).astype("f")
        self.gradient *= 1 if mask is None else mask
        self.margin = 10 * float(np.abs(self.gradient).sum())
        threat = Threat(norm, (8 if norm == "linf" else 100) / 255, access=access, mask=mask)
        dither = rng.uniform(-0.49, 0.49, SHAPE).astype("f")
        self.case = Case(0, np.full(SHAPE, 128, np.uint8), 0, threat, rng, None, dither)
        self.state = SearchState.first(self.case)
        rough = standardised(self.gradient) + 1.2 * rng.standard_normal((3, 6, 6)).repeat(2, 1).repeat(2, 2)
        self.run(offer_and_measure(self.case, self.state, standardised(self.case.masked(rough).astype("f")), 0.02))

    def run(self, search):
        probe = next(search, None)
        while probe is not None:
            lead = float(np.vdot(self.gradient, to_pixels(probe) - self.case.origin)) - self.margin
            scores = np.array([[0, lead]], "f") if self.case.threat.access == "scores" else None
            try:
                probe = search.send(Answers(np.array([int(lead > 0)]), scores))
            except StopIteration:
                return

    def alignment(self):
        return float(np.vdot(unit(self.state.direction), unit(self.gradient)))


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("mask", [None, np.arange(144).reshape(12, 12) < 72])
def test_scores_give_the_gradient_in_fewer_probes_than_it_has_values(norm, mask):
    model, search = Linear("scores", norm, mask), FrequencySearch(Spectrum(SHAPE))
    assert model.alignment() < 0.8
    for _ in range(20):
        model.run(search.turn(model.case, model.state, model.margin, 12))
    assert model.alignment() > 0.95


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_labels_close_most_of_the_way_to_the_least_distance(norm):
    model, search = Linear("label", norm), Evolution()
    least = 10 if norm == "linf" else model.margin / np.linalg.norm(model.gradient)
    excess = model.state.nearest - least
    model.run(search.turn(model.case, model.state, Noise(SHAPE), 500))
    assert model.state.nearest - least < 0.5 * excess


def test_noise_follows_the_surrogates_but_still_explores_what_they_ignore():
    noise, rng = Noise(SHAPE), np.random.default_rng(0)

    def share_in_brightness():
        samples = np.stack([noise.sample(rng) for _ in range(200)])
        return np.square(samples.mean((1, 2, 3))).mean() / np.square(samples).mean()

    before = share_in_brightness()
    for _ in range(200):
        noise.learn(np.ones(SHAPE, "f"))
    assert 2 * before < share_in_brightness() < 0.5


def test_ground_that_is_given_up_and_won_back_is_no_progress():
    model = Linear("label")
    gaps, distances = [], []
    for _ in range(300):
        step = 0.1 * model.case.rng.standard_normal(SHAPE, "f")
        model.run(offer(model.case, model.state, model.state.direction + step))
        gaps.append(model.state.gap(model.case, 1))
        distances.append(model.state.distance)
    assert any(later > earlier for earlier, later in pairwise(distances))
    assert gaps == sorted(gaps, reverse=True)


@given(st.sampled_from([1, 3]), st.integers(1, 9), st.integers(1, 9))
def test_the_bands_make_up_an_orthonormal_basis(channels, height, width):
    spectrum = Spectrum((channels, height, width))
    basis = np.stack([spectrum.cosine(band, at) for band, size in enumerate(spectrum.sizes) for at in range(size)])
    basis = basis.reshape(len(basis), -1)
    np.testing.assert_allclose(basis @ basis.T, np.eye(channels * height * width), atol=1e-5)


def test_probes_move_to_the_bands_that_the_model_answers_to():
    spectrum, rng = Spectrum((1, 32, 32)), np.random.default_rng(0)
    untouched = np.zeros(len(spectrum.sizes), np.int64)
    finest = len(spectrum.sizes) - 1
    assert all(spectrum.choose(untouched, rng) != finest for _ in range(20))
    for band in list(range(finest + 1)) * 10:
        spectrum.learn(band, 0, rng.normal(0, 1000 if band == finest else 1))
    assert all(spectrum.choose(untouched, rng) == finest for _ in range(20))
