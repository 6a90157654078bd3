"""Attention and feed-forward blocks, under mmcv's parameter names. None adds its own residual."""

import torch
import torch.nn.functional as F
from mmcv.ops import MultiScaleDeformableAttention
from torch import Tensor, nn

from image_mask.ops.deformable import attend
from image_mask.ops.linear import linear


def norms(count: int, channels: int) -> nn.ModuleList:
    return nn.ModuleList(nn.LayerNorm(channels) for _ in range(count))


def run_mlp(x: Tensor, *layers: nn.Module) -> Tensor:
    """Linear layers with a ReLU between each two, fused into the product before it."""
    for layer in layers:
        assert isinstance(layer, nn.Linear)
        x = linear(x, layer.weight, layer.bias, None if layer is layers[-1] else "relu")
    return x


class FeedForward(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Sequential(nn.Linear(channels, hidden)), nn.Linear(hidden, channels))

    def forward(self, x: Tensor) -> Tensor:
        return run_mlp(x, self.layers.get_submodule("0.0"), self.layers[1])


class Attention(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.attn = nn.MultiheadAttention(channels, heads)  # holds the parameters; never called

    def forward(self, query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None) -> Tensor:
        """(B, queries, C). `allowed` broadcasts to (B, H, queries, keys)."""
        attn = self.attn
        projections = zip(attn.in_proj_weight.chunk(3), attn.in_proj_bias.chunk(3), strict=True)
        query, key, value = (
            linear(x, *projection).unflatten(-1, (attn.num_heads, -1)).transpose(1, 2)  # (B, H, tokens, C/H)
            for x, projection in zip((query, key, value), projections, strict=True)
        )
        # With its gradient, bf16 attention takes up to three times as long.
        if self.training and query.is_cpu:
            query, key, value = query.float(), key.float(), value.float()
        with torch.autocast("cpu", enabled=False):
            mixed = F.scaled_dot_product_attention(query, key, value, allowed)
        return run_mlp(mixed.transpose(1, 2).flatten(2), attn.out_proj)


class DeformableAttention(MultiScaleDeformableAttention):
    """mmcv's parameters and initialisation, on our op."""

    def __init__(self, channels: int, heads: int, levels: int) -> None:
        super().__init__(channels, heads, levels, dropout=0.0, batch_first=True)

    def forward(
        self, query: Tensor, tokens: Tensor, valid: Tensor | None, shapes: Tensor, reference: Tensor
    ) -> Tensor:
        """(B, queries, C). `reference` is (B, queries, L, 2 or 4), in shares of each padded level."""
        value = run_mlp(tokens, self.value_proj)
        if valid is not None:
            value = value * valid[..., None]
        offsets, logits = run_mlp(query, self.sampling_offsets), run_mlp(query, self.attention_weights)
        sampled = attend(value.unflatten(-1, (self.num_heads, -1)), shapes, reference, offsets, logits)
        return run_mlp(sampled, self.output_proj)


def sine_embedding(x: Tensor, channels: int, temperature: float = 10_000) -> Tensor:
    """(..., channels): sines and cosines of 2 pi x in turn, at falling frequencies."""
    steps = torch.arange(0, channels, 2, dtype=torch.float32, device=x.device)
    angles = x[..., None] * (2 * torch.pi) / temperature ** (steps / channels)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)
