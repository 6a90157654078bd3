"""The cross-modality decoder: queries look at each other, the text and the image, and refine their boxes."""

from dataclasses import dataclass

import torch
from mmdet.models.layers import MLP
from torch import Tensor, nn

from image_mask.models.gdino.head import Head
from image_mask.models.gdino.layers import (
    Attention,
    DeformableAttention,
    FeedForward,
    norms,
    run_mlp,
    sine_embedding,
)
from image_mask.models.gdino.pyramid import Pyramid


@dataclass
class Memory:
    """What the encoder hands on."""

    image: Tensor  # (B, N, C)
    pyramid: Pyramid
    text: Tensor  # (B, T, C)
    text_valid: Tensor  # (B, T)


class DecoderLayer(nn.Module):
    def __init__(self, channels: int, hidden: int, heads: int, levels: int) -> None:
        super().__init__()
        self.self_attn = Attention(channels, heads)
        self.cross_attn_text = Attention(channels, heads)
        self.cross_attn = DeformableAttention(channels, heads, levels)
        self.ffn = FeedForward(channels, hidden)
        self.norms = norms(4, channels)

    def forward(
        self, x: Tensor, positions: Tensor, reference: Tensor, memory: Memory, allowed: Tensor | None
    ) -> Tensor:
        placed = x + positions
        x = self.norms[0](x + self.self_attn(placed, placed, x, allowed))
        read = self.cross_attn_text(x + positions, memory.text, memory.text, memory.text_valid[:, None, None])
        x = self.norms[1](x + read)
        pyramid = memory.pyramid
        seen = self.cross_attn(x + positions, memory.image, pyramid.valid, pyramid.shapes, reference)
        x = self.norms[2](x + seen)
        return self.norms[3](x + self.ffn(x))


class Decoder(nn.Module):
    def __init__(
        self, channels: int, heads: int, levels: int, num_layers: int = 6, ffn_channels: int = 2048
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            DecoderLayer(channels, ffn_channels, heads, levels) for _ in range(num_layers)
        )
        self.ref_point_head = MLP(2 * channels, channels, channels, 2)
        self.norm = nn.LayerNorm(channels)

    def forward(
        self, queries: Tensor, boxes: Tensor, memory: Memory, head: Head, allowed: Tensor | None = None
    ) -> list[tuple[Tensor, Tensor]]:
        """Logits (B, Q, T) and cxcywh boxes (B, Q, 4): each layer's in training, else the last's."""
        outputs = []
        for index, layer in enumerate(self.layers):
            reference = memory.pyramid.on_levels(boxes.detach())
            x, y, size = reference[:, :, 0].split([1, 1, 2], -1)  # An index list would make a GPU wait.
            code = sine_embedding(torch.cat([y, x, size], -1), queries.shape[-1] // 2).flatten(2)
            queries = layer(queries, run_mlp(code, *self.ref_point_head.layers), reference, memory, allowed)
            is_last = layer is self.layers[-1]
            if self.training or is_last:
                # `boxes` is attached here, so that this layer's loss also trains the last one's step.
                state = self.norm(queries)
                logits = head.classify(index, state, memory.text)
                outputs.append((logits, head.refine(index, state, boxes, eps=1e-5)))
            if not is_last:
                boxes = head.refine(index, queries, boxes.detach(), eps=1e-3)
        return outputs
