"""The queries that teach ddsg's D1."""

import numpy as np
import pytest
import torch
from toys import Toy

from feint.crafting import Ball
from feint.crafting.losses import log_odds
from feint.generators.probes import Attempts, near_boundary
from feint.surrogates.tensors import seeded
from feint.threat import Threat


def probes_of(threat):
    """From attempts that changed nothing, with the log-odds before and after."""
    toy = Toy()
    pixels, labels = toy.images(64)
    images, guide = torch.from_numpy(pixels.transpose(0, 3, 1, 2) / np.float32(255)), toy.twin()
    goals, leaf = torch.from_numpy((labels + threat.targeted) % 4), images.clone().requires_grad_()
    odds = log_odds(guide(leaf), goals, threat.targeted)
    attempts = Attempts(images, goals, images, odds.detach(), torch.autograd.grad(odds.sum(), leaf)[0])
    with seeded(np.random.default_rng(0)):
        probes = near_boundary(guide, Ball.of(threat, images), attempts, targeted=threat.targeted)
    return images, probes, odds.detach(), log_odds(guide(probes), goals, threat.targeted).detach()


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 26 / 255), ("l2", 1.2)])
def test_probes_end_where_d1_is_unsure(norm, eps, targeted):
    _, probes, before, after = probes_of(Threat(norm, eps, targeted=targeted))
    assert 0 <= probes.min() <= probes.max() <= 1
    assert after.abs().median() < 1.5 < before.abs().median()


def test_probes_keep_to_the_mask():
    mask = np.tri(8, dtype=bool)
    images, probes, *_ = probes_of(Threat("linf", 26 / 255, mask=mask))
    assert np.array_equal((probes != images).any(1).any(0).numpy(), mask)
