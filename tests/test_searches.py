"""Each plain search, through `feint.audit`, on a linear model whose nearest examples are known."""

import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Toy

import feint
from feint.answers import ABSTAINED, Answers
from feint.attacks import Attack
from feint.errors import InputError
from feint.search import Case, Driver
from feint.search.cgba import cgba
from feint.search.credit import Credit
from feint.search.lines import descend
from feint.search.rays import rays
from feint.search.scores import loss
from feint.search.square import square
from feint.threat import Threat

LABEL_SEARCHES = ["rays", "hopskipjump", "cgba", "boundary", "opt"]
SEARCHES = [*LABEL_SEARCHES, "square", "bandits"]
IN_EACH_NORM = [(attack, norm) for attack in SEARCHES for norm in ("linf", "l2") if (attack, norm) != ("rays", "l2")]


def audit(attack, toy=None, images=4, model=None, **options):
    toy = toy or Toy()
    return feint.audit(model or toy, *toy.images(images), attack=attack, progress=False, **options)


def least_distances(toy, images, norm):
    pixels, labels = toy.images(images)
    logits = toy.logits(pixels.transpose(0, 3, 1, 2) / 255)
    weights = toy.patterns.reshape(toy.classes, -1) * (60 / toy.patterns[0].size)
    slopes = np.linalg.norm(weights[labels, None] - weights, ord=1 if norm == "linf" else 2, axis=2)
    leads = logits[np.arange(images), labels, None] - logits
    return np.divide(leads, slopes, out=np.full_like(leads, np.inf), where=slopes > 0).min(axis=1)


@pytest.mark.parametrize(("attack", "norm"), IN_EACH_NORM)
def test_the_smallest_distance_is_near_the_true_one(attack, norm):
    toy = Toy((1, 8, 8))
    result = audit(attack, toy, norm=norm, eps="min", budget=1600)
    ratios = [row["distance"] for row in result.images] / least_distances(toy, 4, norm)
    assert ratios.min() > 0.999
    assert np.median(ratios) < 1.5


@pytest.mark.parametrize("target", [None, "next"])
@pytest.mark.parametrize(("attack", "norm"), IN_EACH_NORM)
def test_every_image_breaks_within_a_fair_bound(attack, norm, target):
    eps = "28/255" if norm == "linf" else 0.65
    assert audit(attack, Toy((1, 8, 8)), norm=norm, eps=eps, target=target, budget=4000).success_rate == 1


@pytest.mark.parametrize("attack", SEARCHES)
def test_without_a_bound_the_first_success_ends_the_search(attack):
    result = audit(attack, eps="none", budget=4000)
    assert result.success_rate == 1
    assert all(row["queries"] == row["queries_to_break"] for row in result.images)


@pytest.mark.parametrize(
    ("shape", "classes"), [((3, 16, 1), 2), ((1, 1, 16), 2), ((3, 128, 188), 2), ((3, 4, 4), 1000)]
)
@pytest.mark.parametrize(("attack", "norm"), IN_EACH_NORM)
def test_odd_shapes_and_class_counts(attack, norm, shape, classes):
    result = audit(attack, Toy(shape, classes), images=2, norm=norm, eps="min", budget=30 if 188 in shape else 300)
    assert result.complete
    assert result.success_rate == 1 or (188 in shape and attack not in LABEL_SEARCHES)


@pytest.mark.parametrize(("attack", "norm"), IN_EACH_NORM)
def test_probes_keep_to_the_mask(attack, norm):
    toy, sent, mask = Toy(), [], np.zeros((8, 8), bool)
    mask[:, 2:] = True
    model = lambda batch: sent.extend(batch) or toy(batch)  # noqa: E731
    result = audit(attack, toy, images=1, model=model, norm=norm, eps="min", mask=mask, budget=250)
    assert result.success_rate == 1
    assert all((probe == sent[0])[:, ~mask].all() for probe in sent)


@pytest.mark.parametrize(("attack", "norm"), IN_EACH_NORM)
def test_a_constant_model_ends_the_search_early(attack, norm):
    def constant(batch):
        return np.tile(np.float32([3, 0]), (len(batch), 1))

    pixels, _ = Toy().images(2)
    result = feint.audit(constant, pixels, [0, 0], attack=attack, norm=norm, eps=0.1, budget=5000, progress=False)
    assert [row["status"] for row in result.images] == ["held", "held"]
    assert result.queries["total"] < 300


@pytest.mark.parametrize("attack", SEARCHES)
def test_one_free_pixel_cannot_keep_a_search_going(attack):
    mask = np.zeros((8, 8), bool)
    mask[3, 3] = True
    result = audit(attack, Toy((1, 8, 8)), images=1, eps="8/255", mask=mask, budget=5000)
    assert result.success_rate == 0
    assert result.queries["total"] <= 256


def test_a_targeted_start_comes_from_the_pool_and_a_search_without_one_harms_no_other():
    toy = Toy((1, 8, 8))
    pixels, labels = toy.images(12)

    def model(batch):
        """Gives class 1 only to smooth images, which noise never is, and never gives class 3."""
        answers = toy.logits(batch).argmax(1)
        rough = np.abs(batch - 0.5).max(axis=(1, 2, 3)) > 0.2
        return np.where(rough | (answers == 3), 0, answers)

    options = {"attack": "rays", "eps": "28/255", "target": "next", "classes": 4, "budget": 2000, "progress": False}
    for pool, statuses in (
        ({}, ["held", "held"]),
        ({"pool": pixels[4:]}, ["broken", "held"]),
        ({"pool": pixels[4:], "pool_labels": labels[4:]}, ["broken", "held"]),
    ):
        result = feint.audit(model, pixels[[0, 2]], labels[[0, 2]], **options, **pool)
        assert [row["status"] for row in result.images] == statuses


@pytest.mark.parametrize("target", [None, "next"])
@pytest.mark.parametrize(("norm", "eps"), [("linf", "28/255"), ("l2", 0.65)])
@pytest.mark.parametrize("attack", ["square", "bandits"])
def test_flat_scores_fall_back_to_labels(attack, norm, eps, target):
    toy = Toy((1, 8, 8))

    def flat(batch):
        return (0.01 + 0.96 * np.eye(4))[toy(batch).argmax(1)]

    assert audit(attack, toy, model=flat, norm=norm, eps=eps, target=target, budget=4000).success_rate == 1


def make_case(threat, goal=0, seed=0):
    rng = np.random.default_rng(seed)
    image = rng.choice(np.uint8([0, 3, 128, 255]), (3, 6, 5))
    return Case(0, image, goal, threat, rng, lambda: iter(()), rng.uniform(-0.499, 0.499, image.shape).astype("f4"))


def test_the_loss_ranks_whatever_a_top_k_reply_shows():
    def losses(case, *replies):
        answers = [Answers(np.array([np.nanargmax(row)]), np.log(np.float32([row]))) for row in replies]
        return [loss(case, answer) for answer in [*answers, replace(answers[0], labels=np.array([ABSTAINED]))]]

    nan = np.nan
    untargeted = losses(make_case(Threat()), [0.5, 0.4, nan], [0.9, 0.1, nan], [0.6, nan, nan], [0.9, nan, nan])
    targeted = losses(make_case(Threat(targeted=True), 2), [0.5, nan, 0.4], [0.9, nan, 0.1], [0.5, 0.4, nan])
    with np.errstate(divide="ignore"):
        saturated = losses(make_case(Threat()), [1, 1e-9, 0], [1, 1e-20, 0], [1, 0, 0])
    assert (np.diff(saturated) > 0).all()
    assert (np.diff(untargeted) > 0).all()
    assert (np.diff(targeted) > 0).all()


@dataclass(frozen=True)
class Warm(Attack):
    search: object
    levels: float

    def run(self, arena):
        patterns = Toy().patterns

        def towards_next_class(case):
            return self.search(case, case.origin + self.levels * np.sign(patterns[case.goal] - patterns[case.index]))

        Driver(arena, towards_next_class, arena.unsolved()).advance()


@pytest.mark.parametrize(
    ("search", "norm", "eps", "levels"),
    [
        (rays, "linf", "20/255", 10),
        (rays, "linf", "20/255", 60),
        (square, "linf", "20/255", 60),
        (square, "l2", 0.7, 5),
        (cgba, "l2", 0.7, 10),
        (cgba, "l2", 0.7, 60),
    ],
)
def test_a_good_warm_start_needs_only_a_few_queries(search, norm, eps, levels):
    result = audit(Warm(search, levels), norm=norm, eps=eps, target="next", budget=40)
    assert result.success_rate == 1


def test_a_setting_of_zero_is_refused():
    with pytest.raises(InputError, match="samples of cgba must be above 0"):
        audit("cgba", settings={"samples": "0"})


def test_the_searches_do_not_import_torch_or_scipy():
    code = "import sys, feint.attacks.searches; sys.exit(bool({'torch', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["linf", "l2"]), st.floats(1, 250), st.floats(0, 300), st.integers(0, 99))
def test_a_projected_probe_is_inside_the_bound_after_rounding(norm, levels, scale, seed):
    case = make_case(Threat(norm, levels / 255), seed=seed)
    change = scale * case.rng.standard_normal(case.image.shape, np.float32)
    assert case.threat.allows(case.image, case.within(change, case.bound))


@settings(derandomize=True, deadline=None)
@given(st.floats(0.5, 199), st.floats(0.01, 30), st.floats(0.1, 200), st.integers(1, 199))
def test_descending_finds_the_boundary_and_never_misses_the_bound(boundary, tolerance, stride, bound):
    steps = descend(make_case(Threat("linf", bound / 255)), lambda distance: distance, 200, tolerance, stride)
    with pytest.raises(StopIteration) as stop:
        distance = next(steps)
        while True:
            distance = steps.send(Answers(np.array([int(distance >= boundary)])))
    assert boundary <= stop.value.value <= boundary + tolerance
    assert (stop.value.value <= bound) == (boundary <= bound)


def test_credit_goes_to_the_pixels_whose_loss_is_felt():
    def change(*pixels):
        return np.isin(np.arange(9), pixels).astype(np.float32).reshape(1, 3, 3)

    credit = Credit()
    credit.update(change(0, 1), change(5, 1), 4)
    credit.update(change(0, 1), change(0, 6), 0.5)
    credit.update(change(0, 1), change(0, 7), -2)
    assert credit.of(np.array([0, 1, 7])).tolist() == [4, 0.5, 2.5]


def test_bandits_nears_the_best_change_on_a_black_image():
    """A pixel that was raised by mistake must be able to fall again."""
    weights = np.random.default_rng(0).normal(size=256)
    margin = 0.7 * np.linalg.norm(weights.clip(min=0))

    def model(batch):
        lead = margin - batch.reshape(len(batch), -1) @ weights
        return np.stack([lead, -lead], 1)

    black = np.zeros((1, 16, 16, 1), np.uint8)
    result = feint.audit(model, black, [0], attack="bandits", norm="l2", eps=1.0, budget=1000)
    assert result.success_rate == 1
