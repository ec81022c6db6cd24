"""Random changes to a whole batch at once, all differentiable."""

import torch
from torch import Tensor
from torch.nn import functional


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


def mirror(batch: Tensor) -> Tensor:
    return batch.flip(3) if _below(2) else batch


def shrink_and_pad(batch: Tensor) -> Tensor:
    """Input diversity (Xie et al.): half the time, shrink by up to a tenth and pad back at a random offset."""
    if _below(2):
        return batch
    height, width = batch.shape[2:]
    rows, columns = _below(height // 10 + 1), _below(width // 10 + 1)
    smaller = functional.interpolate(batch, (height - rows, width - columns), mode="bilinear")
    top, left = _below(rows + 1), _below(columns + 1)
    return functional.pad(smaller, (left, columns - left, top, rows - top))
