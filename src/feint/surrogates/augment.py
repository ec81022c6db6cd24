"""Random changes to a whole batch at once, all differentiable."""

import torch
from torch import Tensor
from torch.nn import functional

_BLOTCHES, _TINT, _WARP = 2, 0.08, 0.07


def _below(limit: int) -> int:
    return int(torch.randint(limit, ()))


def shift(batch: Tensor, share: float = 1 / 20) -> Tensor:
    """Move the batch by up to `share` of its side, repeating the edge."""
    height, width = batch.shape[2:]
    reach = round(share * min(height, width))
    top, left = _below(2 * reach + 1), _below(2 * reach + 1)
    return functional.pad(batch, (reach,) * 4, mode="replicate")[:, :, top : top + height, left : left + width]


def warp(batch: Tensor, spread: float = 0.04) -> Tensor:
    """Move, turn, shear and scale each image a little, each in its own way."""
    maps = torch.eye(2, 3, device=batch.device) + spread * torch.randn((len(batch), 2, 3), device=batch.device)
    grid = functional.affine_grid(maps, list(batch.shape), align_corners=False)
    warped = functional.grid_sample(batch, grid, "bicubic", "border", align_corners=False)
    return warped.clamp(0, 1).contiguous(memory_format=torch.channels_last)


def blurred(batch: Tensor) -> Tensor:
    """By a 3×3 binomial kernel."""
    return functional.avg_pool2d(functional.avg_pool2d(batch, 2, 1, 1, count_include_pad=False), 2, 1)


def mirror(batch: Tensor) -> Tensor:
    return batch.flip(3) if _below(2) else batch


def jitter(batch: Tensor) -> Tensor:
    """Another brightness, and a level of noise."""
    return (batch + torch.randn_like(batch) / 255) * (0.7 + 0.4 * float(torch.rand(())))


def blend(batch: Tensor) -> Tensor:
    """New images: each is warped and tinted, and shows some of its neighbour in the batch, more in some places."""
    count, channels, *sides = batch.shape
    blotches = functional.interpolate(torch.randn((count, 1, 3, 3), device=batch.device), sides, mode="bilinear")
    shares = torch.sigmoid(_BLOTCHES * blotches + torch.randn_like(blotches[:, :, :1, :1]) - 1.5)
    tints = 1 + _TINT * torch.randn((count, channels, 1, 1), device=batch.device) * (channels > 1)
    return (tints * torch.lerp(warp(batch, _WARP), batch.roll(1, 0), shares)).clamp(0, 1)


def shrink_and_pad(batch: Tensor) -> Tensor:
    """Input diversity (Xie et al.): half the time, shrink by up to a tenth and pad back at a random offset."""
    return batch if _below(2) else shrunk(batch, 10)


def shrunk(batch: Tensor, parts: int = 5) -> Tensor:
    """Smaller by up to one of so many `parts`, and padded back at a random offset."""
    height, width = batch.shape[2:]
    rows, columns = _below(height // parts + 1), _below(width // parts + 1)
    smaller = functional.interpolate(batch, (height - rows, width - columns), mode="bilinear")
    top, left = _below(rows + 1), _below(columns + 1)
    return functional.pad(smaller, (left, columns - left, top, rows - top))
