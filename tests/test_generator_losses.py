"""Each loss against values worked out by hand, on probabilities of 1/8, 2/8 and 5/8."""

from math import exp, log

import pytest
import torch

from feint.generators import losses
from feint.generators.curriculum import FROM_SCRATCH, PRETRAINED, curriculum_for
from feint.generators.losses import saturation
from feint.generators.schedule import Schedule
from feint.surrogates.replay_buffer import Samples

LOGITS = torch.tensor([[1.0, 2.0, 5.0]]).log()
FIRST, LAST = torch.tensor([0]), torch.tensor([2])
ODDS_OF_3 = torch.tensor([log(3)])
"""D2 says 3/4."""
CHANGE = torch.tensor([[[[3.0, 4.0]]]])


def near(value):
    return pytest.approx(value, rel=1e-5)


def test_confusion():
    assert losses.confusion(LOGITS, LAST, False).item() == near(1 / (log(8 / 5) + 0.01))
    assert losses.confusion(LOGITS, FIRST, True).item() == near(log(8))


def test_confusion_is_finite_when_d1_is_certain():
    assert losses.confusion(torch.tensor([[900.0, 0.0]]), FIRST, False).item() == near(100)


def test_the_margin_falls_as_the_attack_succeeds():
    assert losses.probability_margin(LOGITS, LAST, False).item() == near(5 / 8 - 2 / 8)
    assert losses.probability_margin(LOGITS, FIRST, False).item() == near(1 / 8 - 5 / 8)
    assert losses.probability_margin(LOGITS, FIRST, True).item() == near(5 / 8 - 1 / 8)
    assert losses.probability_margin(LOGITS, LAST, True).item() == near(2 / 8 - 5 / 8)


def test_soft_hinge():
    assert losses.soft_hinge(LOGITS, FIRST, True, log(2)).item() == near(log(1 + 7 * 2))


def test_the_realism_losses():
    assert losses.unreality(ODDS_OF_3).item() == near(log(1 / 4))
    assert losses.critic_loss(ODDS_OF_3, torch.zeros(1)).item() == near(-log(3 / 4) - log(1 / 2))


def test_the_hinge_on_length():
    assert [losses.excess_length(CHANGE, allowed).item() for allowed in (2, 6)] == [3, 0]


def test_the_three_parts_add_up_with_their_weights():
    total = losses.GeneratorLoss(confusion=1, realism=2, margin=10)(LOGITS, ODDS_OF_3, CHANGE, FIRST, True)
    assert total.item() == near(log(8) + 2 * log(1 / 4) + 10 * 4 / 8)


def test_dast_losses():
    labelled, scored = Samples(CHANGE, LAST, None), Samples(CHANGE, LAST, torch.tensor([[1.0, 1.0, 6.0]]).log())
    assert losses.imitation(LOGITS, labelled, 3).item() == near(log(8 / 5))
    assert losses.imitation(LOGITS, scored, 3).item() == near(log(8 / 5) + 3 * (1 / 64 + 1 / 64) / 3)
    assert losses.exploration(LOGITS, labelled, FIRST, 0).item() == near(exp(-log(8 / 5)) + 0.2 * log(8))


def test_the_published_schedule_asks_every_interval_after_pretraining():
    schedule = Schedule.published(pool=640, queries=3 * 640, pretraining=20, interval=20)
    assert [epoch for epoch in range(1, schedule.epochs + 1) if schedule.asks_in(epoch)] == [40, 60, 80]


def test_only_many_answers_for_each_value_make_d1_a_replica():
    few, many = (Schedule.fitted(5000, queries, 1e6, 1e6, 784, FROM_SCRATCH) for queries in (20_000, 300_000))
    assert not few.makes_a_replica(784)
    assert many.makes_a_replica(784)
    assert not many.makes_a_replica(3 * 224 * 224)


def test_saturation_counts_only_what_lies_beyond_two():
    assert saturation(torch.tensor([0.0, 2.0, -3.0, 5.0])).item() == pytest.approx((1 + 9) / 4)


def test_a_long_schedule_takes_larger_batches_and_keeps_to_its_queries():
    short, long = (Schedule.fitted(5000, queries, 1e8, 1e8, 784, FROM_SCRATCH) for queries in (20_000, 1_000_000))
    assert long.batch > 4 * short.batch
    assert 900_000 < long.epochs * long.steps * long.asked <= 1_000_000


def test_a_pretrained_d1_spends_longer_on_the_clean_pool_and_asks_less():
    means = 5000, 500_000, 100_000, 100_000, 3072
    usual, pretrained = Schedule.fitted(*means, FROM_SCRATCH), Schedule.fitted(*means, PRETRAINED)
    assert (usual.warm_up, pretrained.warm_up) == (20_000, 40_000)
    assert 0 < pretrained.asked < usual.asked


def test_a_d1_that_knows_the_classes_skips_the_clean_pool():
    assert Schedule.fitted(50, 5000, 10_000, 10_000, 3072, curriculum_for("imagenet")).warm_up == 0
