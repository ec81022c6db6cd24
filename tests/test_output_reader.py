import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from servers import softmax

from feint.answers import ABSTAINED, INVALID, TIED
from feint.errors import InputError, ModelError
from feint.oracle import OutputReader

LOGITS = np.array([[2.0, -1, 0.5], [-3, 0.25, 4]], np.float32)
NAN, INF = np.nan, np.inf


def read(output, **options):
    output = np.asanyarray(output)
    return OutputReader(**options).read(output, len(output))


@pytest.mark.parametrize("form", [lambda x: x, softmax, lambda x: np.log(softmax(x)), lambda x: x[:, :, None, None]])
def test_scores_of_every_form_become_log_probabilities(form):
    answers = read(form(LOGITS))
    assert answers.labels.tolist() == [0, 2]
    np.testing.assert_allclose(answers.scores, np.log(softmax(LOGITS)), atol=1e-5)


@pytest.mark.parametrize(
    "output",
    [[1, 0], [[1], [0]], [1.0, 0.0], [True, False], np.uint8([1, 0]), [[0, 1], [1, 0]], [[0.0, 1.0], [1.0, 0.0]]],
)
def test_labels_of_every_form(output):
    answers = read(output)
    assert answers.labels.tolist() == [1, 0] and answers.scores is None
    with pytest.raises(InputError, match="only labels"):
        read(output, access="scores")


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.7])
def test_one_number_for_two_classes(threshold):
    shares = np.float32([0.1, 0.3, 0.6, 0.9])
    for output in (shares, np.log(shares / (1 - shares))[:, None]):
        answers = read(output, threshold=threshold)
        assert answers.labels.tolist() == (shares > threshold).tolist()
        assert ((answers.margins(0, targeted=False) < 0) == answers.labels).all()
    assert read(np.float32([threshold]), threshold=threshold).labels.tolist() == [1]


@pytest.mark.parametrize(
    ("kind", "output", "labels"),
    [
        ("labels", [-1, 3, 2], [ABSTAINED, INVALID, 2]),
        ("labels", [NAN, INF, -INF, 1.5, 1e30], [INVALID] * 5),
        ("one-hot", [[0, 0, 0], [1, 1, 0], [0, 1, 0]], [ABSTAINED, INVALID, 1]),
        ("logits", [[NAN, 1, 0], [INF, 0, 0], [-INF] * 3, [-INF, 0, 1]], [INVALID, INVALID, INVALID, 2]),
        ("probabilities", [[0, 0, 0], [-0.5, 1, 0.5], [7, 0, 0], [0, 1, 0]], [ABSTAINED, INVALID, INVALID, 1]),
        ("sigmoid", [1.5, -0.1, NAN, 1.0, 0.0], [INVALID, INVALID, INVALID, 1, 0]),
        ("logit", [INF, NAN, 3.0], [INVALID, INVALID, 1]),
    ],
)
def test_nonsense_is_invalid_and_silence_abstains(kind, output, labels):
    assert read(output, kind=kind, classes=3, access="label").labels.tolist() == labels


def test_top_k_leaves_other_classes_unknown():
    answers = read(np.ma.masked_equal([[0.7, 9, 0.2], [9, 9, 9]], 9))
    assert answers.labels.tolist() == [0, ABSTAINED]
    np.testing.assert_allclose(answers.scores[0], np.log([0.7, NAN, 0.2]), rtol=1e-6)


def test_label_access_hides_the_scores():
    assert read(LOGITS, access="label").scores is None


def test_the_wrong_length_or_width_is_the_models_failure():
    reader = OutputReader()
    reader.read(LOGITS, 2)
    for output in (LOGITS[:1], LOGITS[:, :2], np.float32(1), LOGITS[:, 0], np.empty((2, 0)), np.array(["a", "b"])):
        with pytest.raises(ModelError):
            reader.read(np.asarray(output), 2)


@pytest.mark.parametrize(
    ("output", "options"), [(np.ones((2, 3, 4)), {}), (LOGITS, {"classes": 5}), ([7], {"classes": 5})]
)
def test_a_first_output_that_does_not_fit_is_bad_input(output, options):
    with pytest.raises(InputError):
        read(output, **options)


@given(st.data(), st.sampled_from(["labels", "one-hot", "logits", "probabilities", "sigmoid", "logit"]))
@settings(derandomize=True, max_examples=150, deadline=None)
def test_any_numbers_give_a_class_only_when_they_are_sound(data, kind):
    single = kind in ("labels", "sigmoid", "logit")
    output = data.draw(
        arrays(np.float32, (3, 1 if single else 2), elements=st.floats(width=32) | st.sampled_from([0, 1]))
    )
    access = "label" if kind in ("labels", "one-hot") else "scores"
    answers = read(output, kind=kind, classes=2, access=access)
    assert set(answers.labels) <= {INVALID, ABSTAINED, TIED, 0, 1}
    assert (answers.labels[(np.isnan(output) | (output == INF)).any(axis=1)] == INVALID).all()
    if access == "scores":
        sound = answers.labels >= 0
        assert np.isnan(answers.scores[~sound & (answers.labels != TIED)]).all()
        assert (answers.scores[sound, answers.labels[sound]] >= answers.scores[sound].max(axis=1) - 1e-6).all()


@pytest.mark.parametrize("classes", [3, 1000])
@pytest.mark.parametrize(
    ("unit", "zero", "kind"),
    [(256, -128, np.int8), (256, 0, np.uint8), (255, 0, float), (100, 0, int), (32768, 0, np.int16), (256, None, "f")],
)
def test_quantised_probabilities_are_probabilities(classes, unit, zero, kind):
    shares = softmax(np.random.default_rng(0).normal(0, 1 if classes == 3 else 2.5, (20, classes)))
    levels = (shares * unit).round().clip(0, unit - 1)
    output = (levels / unit if zero is None else levels + zero).astype(kind)
    reader = OutputReader()
    found = np.exp(reader.read(output, 20).scores)
    assert reader.kind == "probabilities"
    np.testing.assert_allclose(found, shares, atol=0.01)


def test_quantised_logits_stay_logits_and_a_quantised_sigmoid_is_no_label():
    np.testing.assert_allclose(read(np.int8(LOGITS * 4)).scores, np.log(softmax(LOGITS * 4)), atol=1e-4)
    for output in (np.int8([[-120], [-1], [90]]), np.uint8([[8], [127], [218]])):
        np.testing.assert_allclose(np.exp(read(output).scores[:, 1]), np.array([8, 127, 218]) / 256, atol=1e-6)


def test_independent_sigmoids_are_refused_unless_the_highest_is_the_answer():
    sigmoids = 1 / (1 + np.exp(-np.tile(LOGITS, (2, 1))))
    with pytest.raises(InputError, match="multi-label"):
        read(sigmoids)
    np.testing.assert_allclose(read(sigmoids, takes_top_sigmoid=True).scores[:2], np.log(softmax(LOGITS)), atol=1e-4)


@pytest.mark.parametrize("access", ["label", "scores"])
@pytest.mark.parametrize("output", [[[0.4, 0.4, 0.2], [0.41, 0.4, 0.19]], [[3, 3, -1], [3, 2, -1]]])
def test_a_tie_for_the_top_score_meets_no_goal(output, access):
    answers = read(output, access=access)
    assert answers.labels.tolist() == [TIED, 0]
    assert answers.meet(1, targeted=False).tolist() == answers.meet(0, targeted=True).tolist() == [False, True]
