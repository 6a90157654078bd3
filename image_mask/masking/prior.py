"""The importance prior (section 3.1 of the paper), and how it learns without a loss of its own."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from image_mask.ops.linear import linear


def pool_tokens(tokens: Tensor, grid: int) -> Tensor:
    """(B, H, W, D) to at most `grid` x `grid` means (B, cells, D), so that attention is linear in pixels."""
    size = (min(grid, tokens.shape[1]), min(grid, tokens.shape[2]))
    return F.adaptive_avg_pool2d(tokens.permute(0, 3, 1, 2), size).flatten(2).transpose(1, 2)


class PooledAttention(nn.Module):
    """One head of attention from some tokens to the pooled map."""

    def __init__(self, width: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        # Query and output projections would only multiply into these two, at a cost for every token.
        self.key, self.value = nn.Linear(width, width, bias=False), nn.Linear(width, width)

    def forward(self, queries: Tensor, tokens: Tensor) -> Tensor:
        """(B, n, D), from queries (B, n, D) and the map (B, H, W, D)."""
        pooled = pool_tokens(tokens, self.grid)[:, None]
        return F.scaled_dot_product_attention(queries[:, None], self.key(pooled), self.value(pooled))[:, 0]


class ImportancePrior(nn.Module):
    """Self-attention over a map's tokens, then each token's correlation with the global context."""

    def __init__(self, channels: int, width: int = 32, grid: int = 8) -> None:
        super().__init__()
        self.project, self.norm = nn.Linear(channels, width), nn.LayerNorm(width)
        self.attention = PooledAttention(width, grid)
        self.context = nn.Linear(width, width)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, H, W) and enriched tokens (B, H, W, D), from features (B, H, W, C)."""
        tokens = F.gelu(self.norm(linear(features, self.project.weight, self.project.bias)))
        enriched = tokens + self.attention(tokens.flatten(1, 2), tokens).view_as(tokens)
        context = self.context(enriched.mean((1, 2))) * enriched.shape[-1] ** -0.5
        return (enriched * context[:, None, None]).sum(-1), enriched


def to_unit_range(logits: Tensor) -> Tensor:
    """The paper's normalised scores: each image's lowest is 0 and its highest 1."""
    low, high = logits.amin((1, 2), keepdim=True), logits.amax((1, 2), keepdim=True)
    return (logits - low) / (high - low).clamp(min=1e-12)


class StraightThrough(torch.autograd.Function):
    """Passes a mask on unchanged, and sends the gradient that reaches it to the prior's logits.

    That gradient says how much the detector's loss depends on each token. Descending it as it is would
    teach the prior to hide what the detector can spare. So its size is used, and not its sign: the logits
    get the gradient of a cross-entropy between their softmax and each token's share of the need.
    """

    @staticmethod
    def forward(ctx: Any, mask: Tensor, logits: Tensor) -> Tensor:
        ctx.save_for_backward(logits)
        return mask.view_as(mask)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        (logits,) = ctx.saved_tensors
        size = grad.abs().flatten(1)
        need = F.normalize(size.sqrt(), p=1, eps=1e-30)  # the root keeps a few tokens from taking it all
        # In proportion to `grad`, as loss scaling assumes; small, so as not to count in gradient clipping.
        scale = size.mean(1, keepdim=True)
        return grad, (scale * (logits.flatten(1).softmax(1) - need)).view_as(logits)
