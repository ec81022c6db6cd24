"""feint's own copy of the audited model."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from feint.devices import pick_device
from feint.errors import InputError
from feint.images.photos import RealPath
from feint.images.pipeline import Pipeline
from feint.surrogates.path import DifferentiablePath
from feint.targets.onnx_conversion import convert_onnx
from feint.targets.onnx_target import OnnxTarget
from feint.targets.surrogate import Surrogate
from feint.targets.torch_target import TorchTarget
from feint.threat import WHITE, Ints, Pixels

_SAMPLE = 4
_LEAST_AGREEMENT = 0.5
"""A random or a quantised model may disagree with its copy now and then, but a misread one mostly does."""


@dataclass(frozen=True)
class Replica:
    """`module` gives gradients. `runtime` answers as the audited model does, and confirms examples."""

    module: nn.Module
    runtime: OnnxTarget | TorchTarget
    device: torch.device
    path: RealPath

    @classmethod
    def of(
        cls, target: OnnxTarget | TorchTarget, pixels: Pixels, path: RealPath, steps: Pipeline, *, gives_logits: bool
    ) -> Replica:
        """`pixels` are some of the audited images. Gradients go through `steps`, which are much like their `path`."""
        pixels = path(pixels)
        channels, height, width = pixels.shape[1:]
        if isinstance(target, OnnxTarget):
            network, device = convert_onnx(target.path, target), pick_device(target.options.device)
            module = Surrogate(network, (channels, height, width), target)
            # Only where feint wrote the code: the user's may count on the usual order in memory.
            for weight in (weight for weight in module.to(device).parameters() if weight.ndim == 4):
                weight.data = weight.data.contiguous(memory_format=torch.channels_last)
        else:
            network, device = target.network, target.device  # type: ignore[assignment]
            module = Surrogate(network, (channels, height, width), target)
            if network.borrowed:
                # The user's own object sees the counted queries and nothing else.
                target = TorchTarget(replace(network, module=module.network), target.options)
                target.prepare((channels, height, width))
        module.settle(network, torch.tensor(pixels[:_SAMPLE], device=device) / WHITE, gives_logits=gives_logits)
        return cls(
            nn.Sequential(DifferentiablePath(steps, path), module) if path.pipeline else module, target, device, path
        )

    def tensor(self, pixels: Pixels) -> Tensor:
        return torch.tensor(pixels, device=self.device) / WHITE

    @torch.no_grad()
    def logits(self, pixels: Pixels) -> Tensor:
        return cast(Tensor, self.module(self.tensor(pixels)))

    def columns(self, clean_logits: Tensor, labels: Ints) -> dict[int, int]:
        """The column of the module's logits for each class, given images that the model classifies as `labels`."""
        orders = [self.runtime.class_numbers or list(range(clean_logits.shape[1]))]
        own, audited = self.runtime.class_names or [], self.runtime.audited_names or []
        if len(own) == len(orders[0]) and sorted(own) == sorted(audited):
            # A model that answers with names is read by them, whatever the order of its columns.
            orders.append([audited.index(name) for name in own])
        leading = clean_logits.argmax(1).cpu().numpy()
        agreement, order = max((float(np.mean(np.array(order)[leading] == labels)), order) for order in orders)
        if agreement < _LEAST_AGREEMENT:
            raise InputError(
                f"feint's copy of {self.runtime.name} agrees with it on only {agreement:.0%} of the images"
            )
        return {number: column for column, number in enumerate(order)}
