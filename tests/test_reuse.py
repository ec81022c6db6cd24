"""Waves, and changes that are handed from one image to the next."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toys import Toy

import feint
from feint.search.driver import cohorts_of
from feint.waves import REGULAR, Wave, strongest_wave


def aliasing(toy, wave):
    """A model that is right until an image holds this wave, at any phase."""
    rows, columns = np.mgrid[: toy.patterns.shape[2], : toy.patterns.shape[3]]
    tuned = np.exp(2j * np.pi * (wave.down * rows + wave.across * columns))

    def model(batch):
        logits = toy(batch)
        return np.where(np.abs((batch.mean(1) * tuned).mean((1, 2)))[:, None] > 3 / 255, -logits, logits)

    return model


@pytest.mark.parametrize("wave", REGULAR[:3])
def test_auto_breaks_a_model_that_falls_to_the_finest_stripes_in_under_two_queries_an_image(wave):
    toy = Toy((3, 16, 16))
    result = feint.audit(aliasing(toy, wave), *toy.images(60), eps="4/255", access="label", budget=3000)
    assert {row["stage"] for row in result.images} <= {"patterns", "reuse"}
    assert result.success_rate == 1
    assert max(row["total_at_break"] for row in result.images) < 60 + 110


@given(st.integers(200, 6000), st.integers(0, 100))
def test_breeding_waves_keeps_to_its_queries(queries, seed):
    asked = []
    strongest_wave(lambda _, count: asked.append(count) or 0, queries, np.random.default_rng(seed))
    assert queries / 2 < sum(asked) <= queries


def test_breeding_closes_in_on_an_irregular_wave():
    def count_fooled(wave, count):
        return rng.binomial(count, np.exp(-((wave.down - 0.17) ** 2 + (wave.across - 0.41) ** 2) / 0.02))

    rng = np.random.default_rng(0)
    wave, share = strongest_wave(count_fooled, 5000, rng)
    assert np.hypot(wave.down - 0.17, wave.across - 0.41) < 0.05
    assert share > 0.85


@given(st.floats(-1, 1), st.floats(-1, 1), st.sampled_from([(1, 5, 9), (3, 8, 8)]))
def test_a_wave_fills_the_image_with_signs(down, across, shape):
    signs = Wave(down, across, (1, -1, 1)).signs(shape)
    assert signs.shape == shape
    assert np.mean(np.abs(signs) == 1) > 0.99


@pytest.mark.parametrize(("access", "target"), [("scores", None), ("scores", "next"), ("label", None)])
def test_changes_that_are_handed_on_save_queries(access, target):
    def queries(reuse):
        toy, settings = Toy(), {"patterns": False, "reuse": reuse}
        options = {"eps": "24/255", "access": access, "target": target, "budget": 10**6, "settings": settings}
        result = feint.audit(toy, *toy.images(96), **options)
        assert result.success_rate == 1
        return result.queries["total"]

    assert queries(reuse=True) < 0.7 * queries(reuse=False)


@given(st.integers(0, 300), st.integers(0, 40))
def test_cohorts_hold_every_image_once_and_are_even(count, most):
    cohorts = cohorts_of(np.arange(count), most)
    assert sorted(image for cohort in cohorts for image in cohort) == list(range(count))
    assert all(len(cohorts[0]) - 1 <= len(cohort) <= max(1, most) for cohort in cohorts)


def test_a_useless_surrogate_gets_little_of_a_tight_budget():
    toy = Toy()
    options = {"eps": "19/255", "access": "label", "budget": 64 * 25, "settings": {"patterns": False}}
    alone = feint.audit(toy, *toy.images(64), **options)
    misled = feint.audit(toy, *toy.images(64), surrogates=[Toy(classes=5, seed=9).twin()], **options)
    assert misled.success_rate >= alone.success_rate - 0.1 > 0.2
