"""Each norm's one definition, on arrays and on tensors."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import Toy

import feint
from feint.constraints import CONSTRAINTS, Room

norms, seeds = st.sampled_from(list(CONSTRAINTS)), st.integers(0, 999)


def drawn(seed, shape=(2, 3, 5, 7)):
    rng = np.random.default_rng(seed)
    origin = rng.integers(256, size=shape).astype(np.float32)
    return 50 * rng.standard_normal(shape, np.float32), Room(-origin, 255 - origin)


@given(norms, seeds, st.integers(1, 40))
def test_projected_sampled_and_rounded_changes_are_inside_and_projection_then_does_nothing(norm, seed, radius):
    constraint, (change, room) = CONSTRAINTS[norm], drawn(seed)
    inside = constraint.project(change, radius)
    for result in (inside, constraint.sample(change / 50, radius, room), constraint.round(inside, radius)):
        assert constraint.measure(result).max() <= radius * (1 + 1e-5)
    np.testing.assert_allclose(constraint.project(inside, radius), inside, rtol=1e-5)


@given(norms, seeds)
def test_tensors_and_arrays_agree_with_a_radius_for_each_image(norm, seed):
    constraint, (change, room) = CONSTRAINTS[norm], drawn(seed)
    radii = np.float32([2, 4]).reshape(2, 1, 1, 1)
    together = constraint.steepest(torch.tensor(change), torch.tensor(radii), Room(*map(torch.tensor, room)))
    for image, radius in enumerate((2, 4)):
        alone = constraint.steepest(change[image], radius, Room(room.down[image], room.up[image]))
        np.testing.assert_allclose(together[image], alone, rtol=1e-4, atol=1e-4)
        assert constraint.measure(together)[image].item() == pytest.approx(constraint.measure(alone).item(), rel=1e-4)


@given(seeds)
def test_the_steepest_pixels_and_patch_are_the_best_there_are(seed):
    direction, room = drawn(seed, (3, 5, 7))
    gains = np.maximum(direction * room.up, direction * room.down).sum(axis=0)
    windows = [gains[top : top + 3, left : left + 3].sum() for top, left in itertools.product(range(3), range(5))]
    for norm, best in (("l0", np.sort(gains.ravel())[-3:].sum()), ("patch", max(windows))):
        assert np.vdot(CONSTRAINTS[norm].steepest(direction, 3, room), direction) == pytest.approx(best, rel=1e-4)


def test_counts_by_hand():
    change = np.zeros((3, 6, 9))
    assert [CONSTRAINTS[norm].measure(change).item() for norm in CONSTRAINTS] == [0, 0, 0, 0]
    change[:, 1, 2], change[0, 3, 7] = 2, -4
    assert [CONSTRAINTS[norm].measure(change).item() for norm in CONSTRAINTS] == [4, 28**0.5, 2, 6]


@pytest.mark.parametrize("eps", [None, 0, 2.5, "8/255"])
def test_a_count_is_a_whole_number(eps):
    with pytest.raises(feint.InputError, match="--eps"):
        feint.audit(Toy(), *Toy().images(2), norm="l0", eps=eps)


@pytest.mark.parametrize("norm", ["l0", "patch"])
@pytest.mark.parametrize(("attack", "access"), [("sparse-rs", "scores"), ("sparse-rs", "label"), ("auto", "scores")])
def test_eps_min_comes_near_the_fewest_pixels_and_the_reference_finds_them(norm, attack, access, no_hub):
    toy = Toy()
    images, labels = toy.images(4)
    options = {"attack": attack, "access": access, "settings": {"effort": 0.0002} if attack == "auto" else {}}
    result = feint.audit(toy.twin(), images, labels, norm=norm, eps="min", budget=1000, **options)
    for row, image, label in zip(result.images, images.transpose(0, 3, 1, 2) / 255, labels, strict=True):
        towards = [toy.patterns[other] - toy.patterns[label] for other in range(4) if other != label]
        least = next(
            size
            for size, way in itertools.product(range(1, 65), towards)
            if toy.logits((image + CONSTRAINTS[norm].steepest(way, size, Room(-image, 1 - image)))[None]).argmax()
            != label
        )
        assert least <= row["white_box_distance"] <= least + 1
        assert least <= row["distance"] <= 2 * least
    assert "Where the changes land" in result.report.read_text()
    assert feint.verify(result, toy).counts["works"] == 4
