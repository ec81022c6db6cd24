"""A pipeline that gradients can pass: the real steps forwards, and smooth ones back (BPDA, Athalye et al., 2018)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.images.photos import RealPath
from feint.images.pipeline import LUMA, Pipeline, Step
from feint.surrogates.tensors import to_pixels, to_tensor
from feint.threat import Pixels


class DifferentiablePath(nn.Module):
    """`smooth` gives the gradient, and `real` the value. By default that is the same pipeline."""

    def __init__(self, smooth: Pipeline, real: Callable[[Pixels], Pixels] | None = None) -> None:
        super().__init__()
        self._smooth, self._real = smooth, real or RealPath(smooth)

    def forward(self, images: Tensor) -> Tensor:
        exact = to_tensor(np.ascontiguousarray(self._real(to_pixels(images))), images.device)
        for step in self._smooth.steps:
            images = _smoothly(step, images)
        return images + (exact - images).detach()


def behind(pipeline: Pipeline, network: nn.Module) -> nn.Module:
    return nn.Sequential(DifferentiablePath(pipeline), network) if pipeline else network


def _smoothly(step: Step, images: Tensor) -> Tensor:
    height, width = size = images.shape[2], images.shape[3]
    if step.kind == "resize":
        return functional.interpolate(images, step.size_after(size), mode="bilinear", antialias=True)
    if step.kind == "crop":
        left, top, right, bottom = step.box(size)
        return functional.pad(images, (-left, right - width, -top, bottom - height))
    if images.shape[1] == 1:
        return images
    # JPEG keeps colour at half the resolution of brightness.
    brightness = torch.einsum("nchw,c->nhw", images, images.new_tensor(LUMA))[:, None]
    colour = functional.avg_pool2d(images - brightness, 2, ceil_mode=True)
    return brightness + functional.interpolate(colour, scale_factor=2, mode="bilinear")[:, :, :height, :width]
