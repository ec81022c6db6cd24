"""A network wrapped so that gradients can be taken through it."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from feint.errors import InputError
from feint.images import Shape
from feint.images.pipeline import LUMA
from feint.targets.choice import OutputChoice
from feint.targets.failures import refusing
from feint.targets.network import Network
from feint.targets.onnx_conversion import ConvertedNetwork
from feint.targets.probabilities import are_shares, find_encoding
from feint.targets.returns import Unreadable, choose_output, named_outputs
from feint.targets.signature import Signature

if TYPE_CHECKING:
    from feint.targets.local import LocalTarget

_TINY = torch.finfo(torch.float32).tiny


class NoGradients(InputError):
    pass


class Surrogate(nn.Module):
    """Fits images in [0, 1] to the network's size, channels, normalisation and layout, and returns logits.

    With `like`, the network is fed and read as that target is. Otherwise it is fed as it declares.
    """

    def __init__(self, network: Network, shape: Shape, like: LocalTarget | None = None) -> None:
        super().__init__()
        self.network = own_copy(network.module) if network.borrowed else network.module
        layout = like.options.layout if like else None
        signature = Signature.read(network.name, network.declared, layout) if network.declared else None
        fit = signature.fit() if signature else network.fit
        self._channels, self._size = fit.channels or shape[0], fit.size or shape[1:]
        self._input_shape = signature.shape_for((self._channels, *self._size)) if signature else None
        self._feed = like.feed if like else network.feed
        if signature and not like:
            self._feed = replace(self._feed, layout=signature.layout)
        self._converted = isinstance(network, ConvertedNetwork)
        floats = network.input_type().is_floating_point and not self._converted
        self._input_type = network.input_type() if floats else torch.float32
        self._choice, self._threshold = (like.choice, like.options.threshold) if like else (OutputChoice(), 0.5)
        alone = (signature and signature.batch == 1) or (not self._converted and network.mixes_the_batch())
        self._largest_batch = 1 if alone else network.largest_batch or 2**31
        self._vectorised = self._unsquashed = self._gives_shares = False

    def train(self, mode: bool = True) -> Surrogate:
        """Always in eval mode. Exported graphs refuse `eval()`, so the flags are set directly."""
        for part in self.modules():
            part.training = False
        return self

    def forward(self, images: Tensor) -> Tensor:
        scores = self._scores(self._network_input(images))
        if self._choice.tag:
            scores = scores[:, [self._choice.tag.number]]
        if scores.shape[1] > 1:
            return scores.clamp_min(_TINY).log() if self._gives_shares else scores
        lead = scores.clamp_min(_TINY).log() - (1 - scores).clamp_min(_TINY).log() if self._gives_shares else scores
        lead = lead - math.log(self._threshold / (1 - self._threshold))
        return torch.cat([-lead, lead], 1) / 2

    def _network_input(self, images: Tensor) -> Tensor:
        if self._channels < images.shape[1]:
            images = (images * images.new_tensor(LUMA)[:, None, None]).sum(1, keepdim=True)
        if images.shape[2:] != self._size:
            images = functional.interpolate(images, self._size, mode="bilinear", antialias=True)
        batch = self._feed.arrange(images.expand(-1, self._channels, -1, -1)).to(self._input_type)
        return batch.reshape(-1, *self._input_shape).contiguous() if self._input_shape else batch

    def _scores(self, batch: Tensor) -> Tensor:
        if self._vectorised:
            scores: Tensor = torch.vmap(self._scores_of_part)(batch[:, None])[:, 0]
            return scores
        if batch.shape[0] <= self._largest_batch:
            return self._scores_of_part(batch)
        return torch.cat([self._scores_of_part(part) for part in batch.split(self._largest_batch)])

    def _scores_of_part(self, batch: Tensor) -> Tensor:
        if not self._unsquashed:
            return self._chosen_output(self.network(batch), batch.shape[0]).float()
        last = _LastSquashing()
        with last:
            self.network(batch)
        return last.logits.reshape(batch.shape[0], -1).float()

    def _chosen_output(self, returned: Any, count: int) -> Tensor:
        if outputs := named_outputs(returned, count):
            floats = [name for name, value in outputs.items() if torch.is_tensor(value) and value.is_floating_point()]
            try:
                returned = outputs[
                    choose_output(floats, self._choice.output if self._choice.output in floats else None)
                ]
            except Unreadable as error:
                raise ValueError(f"it must return one tensor of scores, not {', '.join(outputs)}") from error
        return torch.as_tensor(returned).reshape(count, -1)

    def settle(self, network: Network, images: Tensor, *, gives_logits: bool = False) -> None:
        """Learn from a few images how to run and read the network, and refuse one without usable gradients."""
        self.eval().requires_grad_(False)
        leaf = images.detach().requires_grad_()
        batch = self._network_input(leaf)
        with _LastSquashing() as last:
            scores = self._scores(batch)
        if not scores.requires_grad or torch.autograd.grad(scores.sum(), leaf, allow_unused=True)[0] is None:
            raise NoGradients(f"no gradients flow through {network.name}")
        scores = scores.detach()
        if isinstance(network, ConvertedNetwork):
            network.check(batch[:2], scores[:2])
            gives_logits |= network.was_squashed
        else:
            self._unsquashed = last.made(scores)
        if not (gives_logits or self._unsquashed):
            values = scores.cpu().double().numpy()
            one_score = values.shape[1] == 1 or self._choice.tag
            self._gives_shares = are_shares(values) if one_score else find_encoding(values) is not None
        if self._largest_batch == 1:
            self._try_vectorising(batch.detach())

    def _try_vectorising(self, batch: Tensor) -> None:
        """vmap runs a network for one image on a whole batch, unless its code branches on values."""
        one_by_one, self._vectorised, same = self._scores(batch), True, False
        with suppress(Exception), warnings.catch_warnings(action="error"):
            together = self._scores(batch.requires_grad_())
            torch.autograd.grad(together.sum(), batch)
            same = self._converted or torch.allclose(together, one_by_one, rtol=1e-2, atol=1e-3)
        self._vectorised = same


class _LastSquashing(TorchFunctionMode):
    """Keeps what went into the last softmax or sigmoid, since a saturated probability has no gradient left."""

    def __init__(self) -> None:
        super().__init__()
        self.logits = self._shares = torch.empty(0)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, given: Sequence[Any] = (), named: dict[str, Any] | None = None
    ) -> Any:
        result = function(*given, **named or {})
        if given and getattr(function, "__name__", "").partition(".")[0] in ("softmax", "_softmax", "sigmoid"):
            self.logits, self._shares = given[0], result
        return result

    def made(self, scores: Tensor) -> bool:
        """Whether the last rows of `scores` are its result."""
        if not 0 < self._shares.numel() <= scores.numel():
            return False
        shares = self._shares.detach().flatten().float()
        return len(shares) % scores.shape[1] == 0 and torch.equal(shares, scores.flatten()[-len(shares) :])


def as_surrogate(network: Network, shape: Shape, device: torch.device) -> nn.Module:
    """Tried once here, so that a surrogate that cannot work is refused before any query."""
    failure = f"the surrogate {network.name} fails on images of shape {shape}"
    with refusing(failure), torch.inference_mode(False), torch.enable_grad():
        surrogate = Surrogate(network, shape).to(device)
        levels = torch.randint(256, (2, *shape), generator=torch.Generator().manual_seed(0))
        try:
            surrogate.settle(network, levels.to(device) / 255)
        except NoGradients:
            raise InputError(f"a surrogate needs gradients, but none flow through {network.name}") from None
    return surrogate


def own_copy(module: nn.Module) -> nn.Module:
    """deepcopy refuses a tensor that was computed from weights, as weight norm and pruning keep one."""
    held = (value for part in module.modules() for value in vars(part).values() if torch.is_tensor(value))
    return copy.deepcopy(module, {id(value): value.detach().clone() for value in held if not value.is_leaf})
