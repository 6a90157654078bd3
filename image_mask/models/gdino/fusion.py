"""Attention both ways between image and text tokens.

The published form projects every image token up to H x D channels, twice, and back down. Those projections
are linear, so they are applied to the few text tokens instead: the result is the same, and the image side
costs three products with H x T columns.
"""

import torch
from torch import Tensor, nn

from image_mask.ops.dropout import dropout
from image_mask.ops.linear import linear, linear_each, transposed_product


class Projections(nn.Module):
    """The published parameters. `v` is vision and `l` is language."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.v_proj, self.l_proj = nn.Linear(channels, hidden), nn.Linear(channels, hidden)
        self.values_v_proj, self.values_l_proj = nn.Linear(channels, hidden), nn.Linear(channels, hidden)
        self.out_v_proj, self.out_l_proj = nn.Linear(hidden, channels), nn.Linear(hidden, channels)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)


class Fusion(nn.Module):
    def __init__(self, channels: int, hidden: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.layer_norm_v, self.layer_norm_l = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.attn = Projections(channels, hidden)
        self.gamma_v = nn.Parameter(torch.full((channels,), 1e-4))
        self.gamma_l = nn.Parameter(torch.full((channels,), 1e-4))

    def forward(
        self, image: Tensor, text: Tensor, image_valid: Tensor | None, text_valid: Tensor
    ) -> tuple[Tensor, Tensor]:
        """New image (B, N, C) and text (B, T, C) tokens."""
        image, text = self.layer_norm_v(image), self.layer_norm_l(text)
        attn, heads = self.attn, self.heads

        def by_head(x: Tensor, dim: int) -> Tensor:
            return x.unflatten(dim, (heads, -1))

        keys = by_head(linear(text, attn.l_proj.weight, attn.l_proj.bias), 2)  # (B, T, H, D)
        keys = keys * keys.shape[-1] ** -0.5
        values = by_head(linear(text, attn.values_l_proj.weight, attn.values_l_proj.bias), 2)
        offsets = (keys * by_head(attn.v_proj.bias, 0)).sum(-1).transpose(1, 2)  # (B, H, T)
        # Far below any score, yet finite in half precision, so that the softmax over the image is defined.
        offsets = offsets.masked_fill(~text_valid[:, None], -3e4)
        keys = torch.einsum("bthd,hdc->bhtc", keys, by_head(attn.v_proj.weight, 0))
        values = torch.einsum("bthd,chd->bhtc", values, by_head(attn.out_v_proj.weight, 1)) * self.gamma_v

        scores = linear_each(image, keys.flatten(1, 2), offsets.flatten(1))  # (B, N, H x T)
        over_text = by_head(scores, 2).softmax(3).flatten(2)
        if image_valid is not None:
            scores = scores.masked_fill(~image_valid[..., None], -torch.inf)
        over_image = scores.softmax(1)
        over_text = dropout(over_text, self.dropout, self.training)
        over_image = dropout(over_image, self.dropout, self.training)

        bias = (attn.out_v_proj.bias * self.gamma_v).expand(image.shape[0], -1)
        to_image = linear_each(over_text, values.flatten(1, 2).mT, bias)
        seen = by_head(transposed_product(over_image, image), 1)  # (B, H, T, C)
        to_text = torch.einsum("bhtc,hdc->bthd", seen, by_head(attn.values_v_proj.weight, 0))
        # After dropout the weights no longer sum to one, and the value's bias counts as they do.
        mass = by_head(over_image.sum(1), 1).transpose(1, 2)[..., None]  # (B, T, H, 1)
        to_text = (to_text + mass * by_head(attn.values_v_proj.bias, 0)).flatten(2)
        to_text = linear(to_text, attn.out_l_proj.weight, attn.out_l_proj.bias)
        return image + to_image, text + self.gamma_l * to_text
