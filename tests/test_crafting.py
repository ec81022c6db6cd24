import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import Toy

from feint.constraints import CONSTRAINTS
from feint.crafting import Ball, CarliniWagner, Crafter, Objective, descend
from feint.crafting.apgd import ApgdStep
from feint.crafting.losses import cross_entropy, log_odds, margin
from feint.surrogates import Ensemble
from feint.threat import Threat

CPU = torch.device("cpu")


def plane(normal, offset=0.0):
    """Class 1 where normal · x + offset is above 0."""
    layer = torch.nn.Linear(len(normal), 2)
    layer.load_state_dict({"weight": torch.tensor([[0.0] * len(normal), normal]), "bias": torch.tensor([0, offset])})
    return torch.nn.Sequential(torch.nn.Flatten(), layer)


def test_losses_by_hand():
    logits, goal = torch.tensor([[1.0, 2.0, 5.0]]).log(), torch.tensor([1])
    assert cross_entropy(logits, goal, True).item() == pytest.approx(np.log(8 / 2))
    assert cross_entropy(logits, goal, False).item() == pytest.approx(-np.log(8 / 2))
    assert margin(logits, goal, True).item() == pytest.approx(np.log(5 / 2))
    assert log_odds(logits, goal, False).item() == pytest.approx(np.log(2 / 6))


def test_the_gradient_of_an_ensemble_is_weighted():
    ensemble = Ensemble([plane([1.0, 0.0]), plane([0.0, 1.0])], ["x", "y"], CPU, [0.75, 0.25])
    gradient = Objective(ensemble, torch.tensor([1]), True).gradient(torch.zeros(1, 1, 1, 2))
    assert gradient.flatten().tolist() == [-0.75, -0.25]


@given(st.sampled_from(["linf", "l2"]), st.floats(0.01, 2), st.integers(0, 99))
def test_projection_lands_in_the_ball_and_the_box(norm, radius, seed):
    random = torch.Generator().manual_seed(seed)
    centres = torch.rand(3, 2, 4, 4, generator=random)
    points = Ball(centres, CONSTRAINTS[norm], radius).project(3 * torch.randn(3, 2, 4, 4, generator=random))
    assert (points - centres).flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1).max() <= radius + 1e-5
    assert -1e-6 <= points.min() <= points.max() <= 1 + 1e-6


@given(st.sampled_from(["linf", "l2"]), st.floats(0.004, 2), st.integers(0, 99))
def test_a_rounded_sample_is_an_8_bit_image_in_the_ball_and_the_mask(norm, radius, seed):
    random = torch.Generator().manual_seed(seed)
    centres, mask = torch.randint(256, (3, 2, 4, 4), generator=random) / 255, torch.rand(4, 4, generator=random) < 0.7
    ball = Ball(centres, CONSTRAINTS[norm], radius, mask)
    points = ball.round(ball.sample(torch.randn(3, 2, 4, 4, generator=random)))
    assert (255 * points - (255 * points).round().clamp(0, 255)).abs().max() < 1e-3
    assert ball.measure(points).max() <= radius + 1e-5
    assert torch.equal(points[..., ~mask], centres[..., ~mask])


def test_apgd_shrinks_its_step_to_reach_a_minimum_inside_the_ball():
    ball, lowest, losses = (
        Ball(torch.full((2, 1, 1, 3), 0.5), CONSTRAINTS["linf"], 0.4),
        torch.tensor([0.33, 0.5, 0.71]),
        [],
    )

    def gradient(points):
        losses.append((points - lowest).square().sum((1, 2, 3)))
        return points - lowest

    descend(ball.centres, gradient, ApgdStep(ball, 100, lambda: losses[-1]), ball.project, 100)
    assert losses[1].min() > 0.05
    assert torch.stack(losses).amin(0).max() < 1e-4


def test_fgsm_is_one_whole_signed_step():
    images, ensemble = np.uint8([[[[100, 100, 252]]]]), Ensemble([plane([2.0, -0.1, 1.0])], ["x"], CPU)
    assert Crafter("fgsm")(ensemble, Threat(), images, np.array([0])).ravel().tolist() == [108, 92, 255]


@pytest.mark.parametrize("method", ["pgd", "momentum", "diverse", "cw"])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.2), ("l2", 2.5)])
@pytest.mark.parametrize("targeted", [False, True])
def test_each_method_fools_its_surrogate_within_the_bound(method, norm, eps, targeted):
    torch.manual_seed(0)
    toy, threat = Toy(), Threat(norm, eps, targeted=targeted)
    images, labels = toy.images(8)
    images, goals, ensemble = images.transpose(0, 3, 1, 2), (labels + targeted) % 4, Ensemble([toy.twin()], ["t"], CPU)
    examples = Crafter(method, confidence=1)(ensemble, threat, images, goals)
    assert threat.allows(images, examples).all()
    assert ensemble.all_fooled(examples, goals, targeted).all()


@pytest.mark.parametrize("scale", [0.05, 1, 30])
def test_carlini_wagner_finds_the_distance_to_a_plane_whatever_c_it_needs(scale):
    ensemble = Ensemble([plane([3.0 * scale, 4.0 * scale], -4.0 * scale)], ["x"], CPU)
    start = torch.full((1, 1, 1, 2), 0.5)
    found = CarliniWagner(confidence=0.5 * scale, searches=7)(ensemble, start, torch.tensor([1]), True)
    assert 0.2 - 1e-4 <= (found - start).norm() < 0.21
