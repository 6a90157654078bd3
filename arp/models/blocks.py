"""Transformer blocks, run on the libraries' own modules, with a way to read one attention map."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from image_mask.ops.linear import linear

HEAD_WIDTH = 64


class Tap(ExitStack):
    """Receives the softmax output (P, H, queries, keys) of the block that it is passed to.

    Fused attention has no second derivative. With `second_order`, the blocks that follow the tapped one
    are unfused, until the tap's `with` ends.
    """

    attention: Tensor

    def __init__(self, second_order: bool = False) -> None:
        super().__init__()
        self.second_order = second_order

    def receive(self, attention: Tensor) -> Tensor:
        self.attention = attention.requires_grad_()  # with frozen weights, the autograd graph starts here
        if self.second_order:
            self.enter_context(sdpa_kernel(SDPBackend.MATH))
        return attention


class Match(NamedTuple):
    score: Tensor  # (P,): what Grad-CAM differentiates
    odds: Tensor  # (P,): the log odds of a match, or CLIP's similarity
    rows: Tensor | None = None  # (P, queries): which rows of the tapped map count, if not all


@dataclass
class Source:
    """What a block attends to, already projected, so that several sets of queries can share it."""

    keys: Tensor  # (B, tokens, C)
    values: Tensor
    allowed: Tensor | None = None  # broadcasts to (B, H, queries, tokens)

    def index_select(self, dim: int, rows: Tensor) -> Source:
        return Source(self.keys.index_select(dim, rows), self.values.index_select(dim, rows))


def select(images: list[Any], rows: Tensor) -> list[Any]:
    """What `encode_images` gave, with a row for each pair."""
    return [part.index_select(0, rows) for part in images]


def attend(queries: Tensor, source: Source, heads: int, tap: Tap | None) -> Tensor:
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, source.keys, source.values))
    if tap is None:
        mixed = F.scaled_dot_product_attention(q, k, v, source.allowed)
    else:
        assert source.allowed is None, "image tokens have no padding"
        scores = q @ k.mT * q.shape[-1] ** -0.5
        mixed = tap.receive(scores.softmax(-1, torch.promote_types(q.dtype, torch.float32))) @ v
    return mixed.transpose(1, 2).flatten(2)


def _projections(block: Any) -> Any:
    return block.self if hasattr(block, "self") else block.attention  # BERT's name, or the Q-Former's


def bert_source(block: Any, tokens: Tensor, valid: Tensor | None = None) -> Source:
    own = _projections(block)
    return Source(own.key(tokens), own.value(tokens), None if valid is None else valid[:, None, None])


def bert_attention(block: Any, x: Tensor, source: Source, tap: Tap | None = None) -> Tensor:
    own = _projections(block)
    return block.output(attend(own.query(x), source, own.num_attention_heads, tap), x)


def bert_feed_forward(intermediate: Any, output: Any, x: Tensor) -> Tensor:
    return output(linear(x, intermediate.dense.weight, intermediate.dense.bias, "gelu"), x)


class BertLayer(nn.Module):
    """transformers' own wants to be a decoder before it cross-attends."""

    def __init__(self, width: int, eps: float, cross: bool) -> None:
        super().__init__()
        from transformers.models.bert import modeling_bert as bert

        sizes = dict(hidden_size=width, num_attention_heads=width // HEAD_WIDTH, intermediate_size=4 * width)
        config = bert.BertConfig.from_dict(dict(sizes, layer_norm_eps=eps))
        self.attention = bert.BertAttention(config)
        self.crossattention = bert.BertAttention(config) if cross else None
        self.intermediate, self.output = bert.BertIntermediate(config), bert.BertOutput(config)

    def forward(
        self,
        x: Tensor,
        own: Source,
        other: Source | None = None,
        own_tap: Tap | None = None,
        other_tap: Tap | None = None,
    ) -> Tensor:
        """`x` may be just some of the tokens that `own` was made from."""
        x = bert_attention(self.attention, x, own, own_tap)
        if other is not None:
            x = bert_attention(self.crossattention, x, other, other_tap)
        return bert_feed_forward(self.intermediate, self.output, x)


class TextStack(nn.Module):
    """BERT's or RoBERTa's weights, under their names. Layers from `plain` on can cross-attend."""

    def __init__(self, width: int, depth: int, plain: int, tables: tuple[int, int, int], eps: float) -> None:
        super().__init__()
        self.plain = plain
        names = "word_embeddings", "position_embeddings", "token_type_embeddings"
        parts = {name: nn.Embedding(rows, width) for name, rows in zip(names, tables, strict=True)}
        self.embeddings: Any = nn.ModuleDict({**parts, "LayerNorm": nn.LayerNorm(width, eps)})
        layers = nn.ModuleList(BertLayer(width, eps, cross=index >= plain) for index in range(depth))
        self.encoder: Any = nn.ModuleDict({"layer": layers})

    def forward(self, ids: Tensor, valid: Tensor, first_position: int = 0) -> Tensor:
        """(P, T, C), after the layers that see no image."""
        tables = self.embeddings
        positions = tables.position_embeddings.weight[first_position : first_position + ids.shape[1]]
        x = tables.LayerNorm(tables.word_embeddings(ids) + positions + tables.token_type_embeddings.weight[0])
        for layer in self.encoder.layer[: self.plain]:
            x = layer(x, bert_source(layer.attention, x, valid))
        return x


def clip_tokens(tower: Any, pixels: Tensor) -> Tensor:
    """(B, N, C): what enters the blocks of open_clip's ViT."""
    kernel = tower.conv1.weight
    patches = pixels.unfold(2, *tower.conv1.stride).unfold(3, *tower.conv1.stride)  # (B, 3, y, x, side, side)
    x = linear(patches.permute(0, 2, 3, 1, 4, 5).flatten(3).flatten(1, 2), kernel.flatten(1))
    x = torch.cat([tower.class_embedding.expand(len(x), 1, -1), x], 1)
    return tower.ln_pre(x + tower.positional_embedding)


def clip_source(block: Any, x: Tensor, allowed: Tensor | None = None) -> Source:
    attn, width = block.attn, x.shape[-1]
    keys, values = linear(block.ln_1(x), attn.in_proj_weight[width:], attn.in_proj_bias[width:]).chunk(2, -1)
    return Source(keys, values, allowed)


def clip_block(block: Any, x: Tensor, source: Source, tap: Tap | None = None) -> Tensor:
    """open_clip's block with QuickGELU. `x` may be just some of the tokens that `source` was made from."""
    attn, width = block.attn, x.shape[-1]
    queries = linear(block.ln_1(x), attn.in_proj_weight[:width], attn.in_proj_bias[:width])
    x = x + attn.out_proj(attend(queries, source, attn.num_heads, tap))
    return x + block.mlp(block.ln_2(x))
