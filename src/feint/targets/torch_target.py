"""A torch module as the audited model."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from feint.devices import full_precision, pick_device
from feint.errors import InputError
from feint.targets.base import ModelOptions
from feint.targets.choice import MULTI_LABEL_ADVICE
from feint.targets.failures import refusing
from feint.targets.local import Classes, LocalTarget
from feint.targets.network import Network
from feint.targets.signature import Signature
from feint.threat import WHITE


class TorchTarget(LocalTarget):
    def __init__(self, network: Network, options: ModelOptions) -> None:
        signature = Signature.read(network.name, network.declared, options.layout) if network.declared else None
        feed, self._dtype = network.feed, network.input_type()
        if signature:
            feed = replace(feed, layout=signature.layout)
        if not self._dtype.is_floating_point:
            feed = replace(feed, scale=WHITE, dtype=np.uint8)
        # Where feint loaded the names with the model, it also knows that the model has one output.
        names = network.class_names
        classes = Classes(names, width=len(names), outputs=[]) if names else Classes(width=network.width)
        super().__init__(network.name, options, feed, signature, classes)
        if network.multi_label and not (self.choice.tag or self.choice.top or options.output):
            raise InputError(f"{self.name} is a multi-label model; {MULTI_LABEL_ADVICE}")
        if signature is None:
            self.fit = network.fit
        if (signature and signature.batch == 1) or network.mixes_the_batch():
            self.part_size = 1
        self.batch_size = min(self.batch_size, network.largest_batch or self.batch_size)
        with refusing(f"cannot read the weights of {self.name}"):
            self.digest = network.digest()

        self.network, self._module = network, network.module
        self._home = next((weight.device for weight in network.weights()), torch.device("cpu"))
        # The user's code may hold tensors that `to` cannot reach, so it moves only when asked.
        self.device = self._home if network.borrowed and options.device == "auto" else pick_device(options.device)
        self._move(self.device)

    def close(self) -> None:
        self._move(self._home)

    def _move(self, device: torch.device) -> None:
        if self.device != self._home:
            self._module.to(device)

    def _run(self, batch: NDArray[Any]) -> Any:
        training = [part for part in self._module.modules() if getattr(part, "training", False)]
        for part in training:
            part.training = False
        try:
            with torch.inference_mode(), full_precision():
                return self._module(torch.from_numpy(batch).to(self.device, self._dtype))
        finally:
            for part in training:
                part.training = True
