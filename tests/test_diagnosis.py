"""What the clean answers show about the way that a model is fed and labelled."""

import numpy as np
import pytest
from toys import Toy

import feint
from feint.errors import InputError

MEAN, STD = (np.float32(values)[:, None, None] for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
IMAGES, LABELS = Toy().images(60)


def audit(model, images=IMAGES, labels=LABELS, **options):
    options = {"attack": "rays", "eps": 0.1, "classes": 4, "budget": 12 * len(images)} | options
    return feint.audit(model, images, labels, report_images=False, progress=False, **options)


def wanting(to_unit_range):
    """A model that knows the audited images if `to_unit_range` restores them, and else gets three in four right."""

    def model(batch):
        gaps = np.abs(to_unit_range(batch)[:, None] * 255 - IMAGES.transpose(0, 3, 1, 2)).max((2, 3, 4))
        as_sent = np.abs(batch[:, None] * 255 - IMAGES.transpose(0, 3, 1, 2)).max((2, 3, 4))
        guess = np.where(as_sent.min(1) < 1, LABELS[as_sent.argmin(1)] % 3, 0)
        return np.where(gaps.min(1) < 1, LABELS[gaps.argmin(1)], guess)

    return model


@pytest.mark.parametrize(
    ("to_unit_range", "options"),
    [
        (lambda x: x * STD + MEAN, "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"),
        (lambda x: x / 255, "--scale 255"),
        (lambda x: x[:, ::-1], "--channel-order bgr"),
    ],
)
def test_a_forgotten_preprocessing_is_named_and_mends_the_run(to_unit_range, options, tmp_path):
    with pytest.raises(InputError, match=f"need {options}: "):
        audit(wanting(to_unit_range), out=tmp_path)
    words = options.split()
    given = {name[2:].replace("-", "_"): value for name, value in zip(words[::2], words[1::2], strict=True)}
    result = audit(wanting(to_unit_range), out=tmp_path, **given | {"scale": float(given.get("scale", 1))})
    assert result.summary["clean_accuracy"] == 1


def test_the_trials_are_counted_once_and_a_model_that_is_fed_rightly_goes_on(tmp_path):
    toy, labels = Toy(), np.where(np.arange(60) < 15, (LABELS + 2) % 4, LABELS)
    first = audit(toy, labels=labels, out=tmp_path).queries
    assert first["total"] == toy.count and 0 < first["by_stage"]["preprocessing"] <= 100
    later = audit(toy, labels=labels, out=tmp_path, budget=900).queries
    assert later["by_stage"]["preprocessing"] == first["by_stage"]["preprocessing"]
    assert "preprocessing" not in audit(Toy(), labels=labels, scale=1).queries["by_stage"]


def test_an_accurate_model_is_sent_no_trial():
    assert "preprocessing" not in audit(Toy()).queries["by_stage"]


@pytest.mark.parametrize("budget", [60, 61, 70, 100, 200])
def test_trials_keep_to_the_budget_and_survive_a_model_that_rejects_them(budget):
    toy = Toy()

    def strict(batch):
        logits = toy(batch)
        assert 0 <= batch.min() <= batch.max() <= 1
        return logits

    queries = audit(strict, labels=np.where(np.arange(60) < 15, (LABELS + 2) % 4, LABELS), budget=budget).queries
    assert toy.count == queries["total"] <= budget
    assert queries["by_stage"].get("preprocessing", 0) <= (budget - 60) / 2


def with_background(batch):
    return np.pad(Toy()(batch), [(0, 0), (1, 0)], constant_values=-99)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (with_background, LABELS, "shifted by one.*background"),
        (Toy(), LABELS + 1, "count from 1"),
        (lambda batch: with_background(batch)[:, [1, 2, 3, 4, 0]], LABELS + 1, "shifted by one.*count from 1"),
    ],
)
def test_labels_that_are_off_by_one_are_named(model, labels, message):
    with pytest.raises(InputError, match=message):
        audit(model, IMAGES[:8], labels[:8], classes=None)


def test_classes_in_another_order_are_named():
    with pytest.raises(InputError, match="answers follow the labels under other numbers"):
        audit(Toy(), labels=(LABELS + 2) % 4)


@pytest.mark.parametrize("count", [6, 40])
@pytest.mark.parametrize("output", ["logits", "labels"])
def test_constant_answers_without_labels_name_the_scale(count, output):
    toy = Toy(output=output)
    with pytest.raises(InputError, match=f"for {count} of {count} clean images.*with --scale 255 its answers vary"):
        audit(lambda batch: toy(batch / 255), IMAGES[:count], None, classes=4, budget=600)


@pytest.mark.parametrize(("strays", "message"), [(0, "class 0 for every"), (2, "commonest class")])
def test_a_model_that_gives_the_majority_class_is_refused(strays, message):
    labels = (np.arange(60) >= 54).astype(int)
    with pytest.raises(InputError, match=message):
        audit(lambda batch: (np.arange(len(batch)) < strays).astype(int), labels=labels, classes=2, scale=1)


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("output", ["logits", "labels"])
def test_a_few_images_of_one_class_are_audited(labelled, output):
    labels = LABELS[:32:4] if labelled else None
    result = audit(Toy(output=output), IMAGES[:32:4], labels, classes=4, attack="rays", budget=200)
    assert result.summary["attacked"] == 8


def test_a_useful_model_on_a_lopsided_set_is_audited():
    """It finds every rare image, and raises more false alarms than there are of those."""
    rows = np.r_[np.flatnonzero(LABELS == 0).repeat(3), np.flatnonzero(LABELS == 1)[:9]]
    labels = np.r_[np.zeros(50, int), np.ones(4, int)]
    assert audit(Toy(), IMAGES[rows], labels).summary["attacked"] == 49
