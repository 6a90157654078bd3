"""Swin's shifted windows as tables of indices, and attention within them in plain torch.

Shapes: B images of L tokens, W windows of N slots, H heads of D channels, C = H * D.
"""

import functools
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from image_mask.ops.tables import keep_last

APART = 100.0  # Swin lowers by this the scores between parts of the map that only the shift brought together.


class Windows(NamedTuple):
    """Padding, cyclic shift and partition in one step, and the way back."""

    tokens: Tensor  # (W, N): the token in each slot, or L for padding.
    regions: Tensor  # (W, N): float32, 0 to 3, equal for slots that may attend to each other.
    slots: Tensor  # (L,): where each token lies in the flattened `tokens`.
    shifted: bool


@keep_last(64)  # An image size takes 8 entries: 4 stages, with and without the shift.
def lay_out_windows(height: int, width: int, size: int, shift: int, device: torch.device) -> Windows:
    """Windows of `size` x `size` over a map that is padded below and right, then rolled up and left."""
    arange = functools.partial(torch.arange, device=device)
    down, across = (height + size - 1) // size, (width + size - 1) // size

    y = (arange(down * size) + shift).view(-1, 1, size, 1)
    x = (arange(across * size) + shift).view(1, -1, 1, size)
    regions = 2 * (y // (down * size)) + x // (across * size)  # (down, across, size, size)
    y, x = y % (down * size), x % (across * size)
    tokens = torch.where((y < height) & (x < width), y * width + x, height * width)

    y = (arange(height)[:, None] - shift) % (down * size)
    x = (arange(width) - shift) % (across * size)
    slots = (y // size * across + x // size) * size**2 + y % size * size + x % size
    return Windows(tokens.view(-1, size**2), regions.view(-1, size**2).float(), slots.view(-1), shift > 0)


def attend_in_windows(
    qkv: Tensor, padding: Tensor, bias: Tensor, windows: Windows, scale: float, dropout: float = 0.0
) -> Tensor:
    """Multi-head attention among the tokens of each window.

    Args:
        qkv: (B, L, 3 * C), the queries, keys and values of the real tokens.
        padding: (3 * C,), those of a padding token. Swin does not mask padding: real tokens attend to it.
        bias: (H, N, N), added to the scores, with a query to a row.
        windows: The map's layout.
        scale: The factor on the dot products.
        dropout: The share of attention weights to drop.

    Returns:
        (B, L, C).
    """
    batch, heads, channels = qkv.shape[0], bias.shape[0], qkv.shape[2] // 3
    count, slots = windows.tokens.shape
    qkv = torch.cat([qkv, padding.to(qkv.dtype).expand(batch, 1, -1)], 1)
    qkv = qkv.index_select(1, windows.tokens.view(-1)).view(batch * count, slots, 3, heads, channels // heads)
    query, key, value = (part.transpose(1, 2) for part in qkv.unbind(2))  # (B * W, H, N, D)
    bias = bias.to(qkv.dtype)[None]
    if windows.shifted:
        apart = windows.regions[:, None, :, None] != windows.regions[:, None, None, :]
        bias = torch.where(apart, bias - APART, bias).repeat(batch, 1, 1, 1)  # (B * W, H, N, N)
    out = F.scaled_dot_product_attention(query, key, value, bias, dropout, scale=scale)
    return out.transpose(1, 2).reshape(batch, count * slots, channels).index_select(1, windows.slots)
