"""A network wrapped so that attacks can take gradients through it."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.errors import InputError
from feint.images import Shape
from feint.targets.failures import refusing
from feint.targets.network import Network
from feint.targets.returns import Unreadable, choose_output, named_outputs
from feint.targets.signature import Signature

_LUMA = (0.299, 0.587, 0.114)
_TINY = torch.finfo(torch.float32).tiny


class Surrogate(nn.Module):
    """Fits images in [0, 1] to the network's size, channels, normalisation and layout, and returns logits."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Network, shape: Shape) -> None:
        super().__init__()
        self.network = copy.deepcopy(network.module) if network.borrowed else network.module
        self._input_type = network.input_type()
        signature = Signature.read(network.name, network.declared, None) if network.declared else None
        fit = signature.fit() if signature else network.fit
        self._channels, self._size = fit.channels or shape[0], fit.size or shape[1:]
        self._signature = signature
        self._input_shape = signature.shape_for((self._channels, *self._size)) if signature else None
        self._to_logits: Callable[[Tensor], Tensor] = _unchanged
        self.register_buffer("mean", torch.tensor(network.feed.mean or (0.0,))[:, None, None] / network.feed.scale)
        self.register_buffer("std", torch.tensor(network.feed.std or (1.0,))[:, None, None] / network.feed.scale)

    def train(self, mode: bool = True) -> "Surrogate":
        """Always in eval mode. Exported graphs refuse `eval()`, so the flags are set directly."""
        for part in self.modules():
            part.training = False
        return self

    def forward(self, images: Tensor) -> Tensor:
        if self._channels < images.shape[1]:
            images = (images * images.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        if images.shape[2:] != self._size:
            images = functional.interpolate(images, self._size, mode="bilinear", antialias=True)
        batch = ((images.expand(-1, self._channels, -1, -1) - self.mean) / self.std).to(self._input_type)
        if self._signature and self._input_shape:
            batch = batch if self._signature.layout == "nchw" else batch.permute(0, 2, 3, 1)
            batch = batch.reshape(len(batch), *self._input_shape).contiguous()
        one_at_a_time = self._signature and self._signature.batch == 1
        parts = [_scores_in(self.network(part), len(part)) for part in (batch.split(1) if one_at_a_time else [batch])]
        return self._to_logits(torch.cat(parts).float())

    def settle_output(self, sample: Tensor) -> None:
        """Tell from a sample of outputs whether they are probabilities."""
        bounded = bool(sample.min() >= 0 and sample.max() <= 1)
        if sample.shape[1] == 1:
            self._to_logits = _from_sigmoid if bounded else _from_one_logit
        elif bounded and bool(((sample.sum(1) - 1).abs() < 1e-2).all()):
            self._to_logits = _from_probabilities


def as_surrogate(network: Network, shape: Shape, device: torch.device) -> nn.Module:
    """Tried once here, so that a surrogate that cannot work is refused before any query."""
    if not network.input_type().is_floating_point:
        raise InputError(f"a surrogate needs gradients, but {network.name} takes whole numbers")
    failure = f"the surrogate {network.name} fails on images of shape {shape}"
    with refusing(failure), torch.inference_mode(False), torch.enable_grad():
        surrogate = Surrogate(network, shape).to(device).eval()
        for weight in surrogate.parameters():
            weight.requires_grad_(False)
        images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
        sample = surrogate(images)
        if not sample.requires_grad or torch.autograd.grad(sample.sum(), images, allow_unused=True)[0] is None:
            raise InputError(f"a surrogate needs gradients, but none flow through {network.name}")
        surrogate.settle_output(sample.detach())
    return surrogate


def _scores_in(returned: Any, count: int) -> Tensor:
    if outputs := named_outputs(returned, count):
        scores = [name for name, value in outputs.items() if isinstance(value, Tensor) and value.is_floating_point()]
        try:
            returned = outputs[choose_output(scores, None)]
        except Unreadable as error:
            raise ValueError(f"it must return one tensor of scores, not {', '.join(outputs)}") from error
    scores_tensor: Tensor = returned.reshape(count, -1)
    return scores_tensor


def _unchanged(logits: Tensor) -> Tensor:
    return logits


def _from_probabilities(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(_TINY).log()


def _from_one_logit(logit: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logit), logit], 1)


def _from_sigmoid(probability: Tensor) -> Tensor:
    return _from_probabilities(torch.cat([1 - probability, probability], 1))
