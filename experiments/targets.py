"""The models under attack: taken from MODELS where it has them, and otherwise trained once."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime
import safetensors.torch
import torch
from filelock import FileLock
from torch import nn
from torch.nn import functional

from experiments import architectures
from experiments.data import DataSet
from feint.devices import full_precision
from feint.images import ImageSet
from feint.store import write_atomically
from feint.targets import ModelOptions, open_surrogate

_BATCH = 64
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Recipe:
    """AdamW for one cycle over `samples` images. `moved` shifts them by up to an eighth, and mirrors half."""

    data: str
    build: Callable[[DataSet], nn.Module]
    samples: int
    smoke_samples: int
    rate: float = 0.003
    moved: bool = False


RECIPES = {
    "mnist_a": Recipe("mnist", lambda _: architectures.mnist_a(), 180_000, 640, 0.002),
    "mnist_b": Recipe("mnist", lambda _: architectures.mnist_b(), 240_000, 1280),
    "mnist_c": Recipe("mnist", lambda _: architectures.mnist_c(), 240_000, 1280),
    "mnist_d": Recipe("mnist", lambda _: architectures.mnist_d(), 180_000, 1280),
    "gtsrb_cnn": Recipe("gtsrb", lambda _: architectures.gtsrb_cnn(), 800_000, 1280),
    "cifar10_resnet32": Recipe(
        "cifar10", lambda _: architectures.cifar10_resnet32(), 2_000_000, 640, 0.005, moved=True
    ),
    "tiny_imagenet_resnet34": Recipe(
        "tiny-imagenet",
        lambda data: architectures.imagenet_resnet34(data.split("train").class_names),
        12_000,
        128,
        0.0002,
        moved=True,
    ),
    "imagenet_resnet34": Recipe("photos", lambda _: architectures.imagenet_resnet34(), 0, 0),
}


@dataclass(frozen=True)
class Target:
    """`model` is what feint is given: an ONNX file or a module."""

    data: DataSet
    model: Path | nn.Module

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.model, options)

    def logits(self, batch: np.ndarray) -> np.ndarray:
        if isinstance(self.model, Path):
            return self._session.run(None, {self._session.get_inputs()[0].name: batch})[0]
        with torch.inference_mode(), full_precision():
            return self.model(torch.from_numpy(batch).to(DEVICE)).cpu().numpy()

    def logits_of(self, pixels: np.ndarray) -> np.ndarray:
        """For uint8 NCHW images."""
        parts = np.split(pixels, range(_BATCH, len(pixels), _BATCH))
        return np.concatenate([self.logits(part / np.float32(255)) for part in parts])


def open_target(name: str, data: Path, models: Path, scale: str, trained: Path) -> Target:
    recipe = RECIPES[name]
    images = DataSet(data, recipe.data)
    if (given := models / f"{name}.onnx").exists():
        shape = images.split("test").pixels.shape[1:]
        # ONNX Runtime would keep the model on the CPU.
        return Target(images, given if DEVICE.type == "cpu" else open_surrogate(given, shape, ModelOptions())[1])
    torch.manual_seed(0)
    network, kept = recipe.build(images).to(DEVICE, memory_format=torch.channels_last), trained / f"{name}.safetensors"
    trained.mkdir(parents=True, exist_ok=True)
    with FileLock(kept.with_suffix(".lock")):
        if kept.exists():
            network.load_state_dict(safetensors.torch.load_file(kept))
        elif samples := recipe.smoke_samples if scale == "smoke" else recipe.samples:
            print(f"training {name}", file=sys.stderr)
            _train(network, images.split("train"), recipe, samples)
            weights = {key: value.contiguous() for key, value in network.state_dict().items()}
            write_atomically(kept, safetensors.torch.save(weights))
    return Target(images, network.eval())


def _train(network: nn.Module, images: ImageSet, recipe: Recipe, samples: int) -> None:
    pixels, labels = (torch.from_numpy(array).to(DEVICE) for array in (images.pixels, images.labels))
    order = torch.cat([torch.randperm(len(pixels)) for _ in range(samples // len(pixels) + 1)])
    batches = order[: samples - samples % _BATCH].split(_BATCH)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, recipe.rate, total_steps=len(batches))
    for rows in batches:
        batch = pixels[rows] / 255
        batch = (_moved(batch) if recipe.moved else batch).contiguous(memory_format=torch.channels_last)
        optimiser.zero_grad()
        functional.cross_entropy(network(batch), labels[rows]).backward()
        optimiser.step()
        schedule.step()


def _moved(batch: torch.Tensor) -> torch.Tensor:
    side = batch.shape[-1]
    top, left = torch.randint(side // 4 + 1, (2,)).tolist()
    batch = functional.pad(batch, (side // 8,) * 4, mode="reflect")[:, :, top : top + side, left : left + side]
    return torch.where(torch.rand(len(batch), 1, 1, 1, device=batch.device) < 0.5, batch.flip(3), batch)
