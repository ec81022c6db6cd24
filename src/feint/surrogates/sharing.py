"""Tensor work in batches, which several ranks share out when there are several."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from feint import ranks
from feint.surrogates.tensors import batch_size, seeded


def in_batches[Result](
    work: Callable[[slice], Result], count: int, shape: Sequence[int], device: torch.device
) -> list[Result]:
    """The result of `work` for each batch of `count` images. It goes between ranks, so it holds no GPU tensor."""
    size = min(batch_size(shape, device), ceil(count / ranks.count()) or 1)
    parts = [slice(start, start + size) for start in range(0, count, size)]
    if ranks.count() == 1:
        return list(map(work, parts))
    seed = int(torch.randint(2**62, ()))

    def on_its_own_stream(rows: slice) -> Result:
        with seeded(np.random.default_rng([seed, rows.start])):
            return work(rows)

    return ranks.spread(on_its_own_stream, parts)


def replicated(network: nn.Module) -> nn.Module:
    """The network, with its gradients averaged over the ranks."""
    if ranks.count() == 1:
        return network
    with ranks.meeting():
        return DistributedDataParallel(network)


def across_ranks(network: nn.Module, *inputs: Tensor) -> Tensor:
    """Each rank runs its own rows of a batch that all hold. All get the whole output, with gradients for their rows."""
    size, count = len(inputs[0]), ranks.count()
    if not _is_shared(size):
        return network(*inputs).float()  # type: ignore[no-any-return]
    first, last = (size * rank // count for rank in (ranks.rank(), ranks.rank() + 1))
    with ranks.meeting():
        own = network(*(batch[first:last] for batch in inputs)).float()
        whole = own.new_zeros((size, *own.shape[1:]))
        whole[first:last] = own.detach()
        distributed.all_reduce(whole)
    if isinstance(network, DistributedDataParallel):
        # The loss is already a mean over all rows, so the ranks' gradients should add up.
        own.register_hook(lambda gradient: gradient * count)
    return torch.cat([whole[:first], own, whole[last:]])


def whole_gradient(gradient: Tensor) -> Tensor:
    """The gradient of a frozen network's inputs in `across_ranks`, where each rank got that of its own rows alone."""
    if _is_shared(len(gradient)):
        gradient = gradient.contiguous()
        with ranks.meeting():
            distributed.all_reduce(gradient)
    return gradient


def _is_shared(rows: int) -> bool:
    """Batch norm needs two rows."""
    return 1 < ranks.count() <= rows // 2
