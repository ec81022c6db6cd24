"""The two papers' ways to choose training queries: one signed step from images that are already answered."""

import torch
from torch import Tensor
from torch.nn import functional

from feint.surrogates.ensemble import Ensemble
from feint.surrogates.replay_buffer import Samples
from feint.surrogates.sharing import in_batches
from feint.surrogates.tensors import over_peak, to_pixels
from feint.threat import Pixels


def jacobian_queries(ensemble: Ensemble, samples: Samples, step: float) -> Pixels:
    """Papernot et al.: x + step · sign(the gradient of the substitute's output for the model's label)."""
    # The gradient of the log of that output has the same sign, and does not vanish when the output is 1.
    return to_pixels(samples.images - step * _loss_gradient(ensemble, samples.images, samples.labels).sign())


def linear_queries(
    ensemble: Ensemble, samples: Samples, step: float | Tensor, *, towards_class: bool, signed: bool
) -> Pixels:
    """One step up the weighted loss on the model's answers, or down the loss on a random other class."""
    if towards_class:
        classes = ensemble.members[0](samples.images[:1]).shape[1]
        others = (samples.labels + torch.randint_like(samples.labels, 1, classes)) % classes
        gradient = -_loss_gradient(ensemble, samples.images, others)
    else:
        answers = samples.labels if samples.scores is None else samples.scores.cpu().double().softmax(1)
        gradient = _loss_gradient(ensemble, samples.images, answers)
    return to_pixels(samples.images + step * (gradient.sign() if signed else over_peak(gradient)))


def _loss_gradient(ensemble: Ensemble, images: Tensor, wanted: Tensor) -> Tensor:
    def part(rows: slice) -> Tensor:
        gradient = torch.zeros_like(images[rows])
        for member, weight in ensemble.weighted():
            leaf = images[rows].clone().requires_grad_()
            # float64 keeps a confident answer's gradient from vanishing, and Apple's GPUs lack it.
            loss = functional.cross_entropy(member(leaf).cpu().double(), wanted[rows].cpu(), reduction="sum")
            gradient += weight * torch.autograd.grad(loss, leaf)[0]
        return gradient.cpu()

    return torch.cat(in_batches(part, len(images), images.shape[1:], ensemble.device)).to(images.device)
