"""A torch module with what is known about its input, whichever way it was loaded."""

import re
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch
import xxhash
from torch import nn

from feint.images import Fit
from feint.targets.feed import Feed
from feint.targets.signature import Dims

_DYNAMIC = re.compile(r"quantized(::|\.)\w+_dynamic|choose_qparams(\.tensor|_per_tensor|_symmetric)")
"""Operators that take the range of their integers from the whole batch."""


@dataclass(frozen=True)
class Network:
    name: str
    module: nn.Module
    fit: Fit = field(default_factory=Fit)
    feed: Feed = field(default_factory=Feed)
    class_names: list[str] | None = None
    declared: Dims | None = None
    """The input shape of a graph, batch first."""
    largest_batch: int | None = None
    width: int | None = None
    """How many scores a graph declares for an image."""
    dtype: torch.dtype | None = None
    """Of the input, where it is declared."""
    borrowed: bool = False
    """Whether the module is the user's own object, which must be left as it was."""
    code: bytes = b""
    """Whatever decides the answers beside the weights."""
    file_digest: str | None = None
    multi_label: bool = False

    def weights(self) -> list[torch.Tensor]:
        return list(chain(self.module.parameters(), self.module.buffers()))

    def input_type(self) -> torch.dtype:
        return self.dtype or next((w.dtype for w in self.module.parameters() if w.is_floating_point()), torch.float32)

    def mixes_the_batch(self) -> bool:
        """Whether an image's answer depends on the others in its batch, as far as the layers show."""
        if isinstance(self.module, torch.jit.ScriptModule):
            graph: Any = self.module.inlined_graph
            # Tracing fixes the mode that the module was in.
            training = (node.inputsAt(5).toIValue() for node in graph.findAllNodes("aten::batch_norm"))
            return any(training) or bool(_DYNAMIC.search(str(graph)))
        graph = self.module.graph if isinstance(self.module, torch.fx.GraphModule) else ""
        return any(map(_takes_batch_statistics, self.module.modules())) or bool(_DYNAMIC.search(str(graph)))

    def digest(self) -> str | None:
        """None for a module without weights, which must keep them where feint cannot see."""
        if self.file_digest:
            return self.file_digest
        state = dict(self.module.named_buffers()) | self.module.state_dict()
        if not state:
            return None
        digest = xxhash.xxh3_128(self.code + re.sub(r"0x[0-9a-fA-F]+", "", repr(self.module)).encode())
        for name, value in state.items():
            digest.update(name.encode())
            _digest_tensors(value, digest)
        return digest.hexdigest()


def _takes_batch_statistics(layer: nn.Module) -> bool:
    if isinstance(layer, nn.modules.batchnorm._BatchNorm):
        return layer.running_mean is None
    return any(".quantized.dynamic." in kind.__module__ for kind in type(layer).__mro__)


def _digest_tensors(value: Any, digest: xxhash.xxh3_128) -> None:
    if isinstance(value, tuple | list):
        for part in value:
            _digest_tensors(part, digest)
    elif isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value):
        dense = (value.dequantize() if value.is_quantized else value.to_dense()).detach().cpu()
        digest.update(dense.contiguous().reshape(-1).view(torch.uint8).numpy().data)
