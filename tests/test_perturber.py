"""Which of a generator's examples are refined on D1."""

import numpy as np
import pytest
import torch
from toys import Toy

from feint.generators.perturber import Perturber
from feint.surrogates import Ensemble
from feint.threat import Threat


class Still(torch.nn.Module):
    """A generator that changes nothing."""

    def forward(self, images, _classes):
        return torch.zeros_like(images)


@pytest.mark.parametrize(("from_wave", "expected"), [(True, [True, False] * 4), (False, [True] * 8)])
def test_an_example_that_fools_a_rough_d1_is_left_alone_only_to_keep_a_wave(from_wave, expected):
    toy = Toy()
    pixels, labels = toy.images(8)
    pixels, labels[1::2] = pixels.transpose(0, 3, 1, 2), (labels[1::2] + 1) % 4
    d1 = Ensemble([toy.twin()], ["twin"], torch.device("cpu"))
    examples = Perturber(Still(), Threat("l2", 1.2), d1, transferring=True, steps=3, from_wave=from_wave)(
        pixels, labels
    )
    assert np.any(examples != pixels, axis=(1, 2, 3)).tolist() == expected


class Plateau(torch.nn.Module):
    """Class 1 is always the runner-up but out of reach. Class 2 wins once the image is a little brighter."""

    def forward(self, images):
        brightness = images.mean((1, 2, 3))
        return torch.stack([0 * brightness, -1 - 0.1 * brightness, 200 * (brightness - 0.55)], 1)


def test_an_example_that_is_stuck_starts_again_towards_another_class():
    pixels, d1 = np.full((2, 1, 8, 8), 128, np.uint8), Ensemble([Plateau()], ["plateau"], torch.device("cpu"))
    examples = Perturber(Still(), Threat("linf", 26 / 255), d1, steps=8)(pixels, np.zeros(2, np.int64))
    assert d1.logits(examples)[0].argmax(1).tolist() == [2, 2]
    assert np.abs(examples.astype(int) - pixels).max() <= 26
