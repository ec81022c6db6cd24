"""Train the adversarially robust MNIST model of the `robust-scores` case, after Madry et al. (2018)."""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.images import Fit, read_images

BOUND, STEPS, BATCH = 0.25, 5, 100


def attacked(network: nn.Module, images: Tensor, labels: Tensor, bound: float) -> Tensor:
    points = (images + torch.empty_like(images).uniform_(-bound, bound)).clamp(0, 1)
    for _ in range(STEPS):
        loss = functional.cross_entropy(network(points.requires_grad_()), labels)
        change = points.detach() + 0.4 * bound * torch.autograd.grad(loss, points)[0].sign() - images
        points = (images + change.clamp(-bound, bound)).clamp(0, 1)
    return points


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="MNIST's training set")
    parser.add_argument("out", type=Path, help="MODELS/mnist_robust.onnx")
    options = parser.parse_args()
    digits = read_images(options.images, fit=Fit(1))
    torch.manual_seed(0)
    features = [nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU(), nn.Flatten()]
    network = nn.Sequential(*features, nn.Linear(32 * 7 * 7, 100), nn.ReLU(), nn.Linear(100, 10))
    batches = torch.randperm(len(digits)).split(BATCH)
    optimiser = torch.optim.Adam(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.006, total_steps=len(batches))
    for step, rows in enumerate(batches):
        images, labels = torch.from_numpy(digits.pixels[rows]) / 255, torch.from_numpy(digits.labels[rows])
        points = attacked(network, images, labels, BOUND * min(1, 3 * (step + 1) / len(batches)))
        optimiser.zero_grad()
        functional.cross_entropy(network(points), labels).backward()
        optimiser.step()
        schedule.step()
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.onnx.export(network.eval(), (images,), options.out, dynamic_shapes=shapes, external_data=False, verbose=False)


if __name__ == "__main__":
    main()
