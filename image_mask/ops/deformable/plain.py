"""Deformable attention in plain torch, for any device and precision, and for export."""

import torch
import torch.nn.functional as F
from torch import Tensor


def plain_attention(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """`deformable_attention`, with one `grid_sample` for each level."""
    batch, queries, heads = weights.shape[:3]
    channels = value.shape[3]
    dtype = torch.promote_types(value.dtype, torch.float32)
    sizes = shapes.tolist()
    maps = value.to(dtype).permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in sizes], dim=2)
    grids = (2 * locations.to(dtype) - 1).transpose(1, 2).flatten(0, 1)  # (B*H, Q, L, P, 2)
    weights = weights.to(dtype).transpose(1, 2).flatten(0, 1)  # (B*H, Q, L, P)
    out = value.new_zeros(batch * heads, channels, queries, dtype=dtype)
    for level, size in enumerate(sizes):
        samples = F.grid_sample(maps[level].unflatten(2, size), grids[:, :, level], align_corners=False)
        out = out + (samples * weights[:, None, :, level]).sum(3)
    return out.view(batch, heads * channels, queries).transpose(1, 2).contiguous().to(value.dtype)
