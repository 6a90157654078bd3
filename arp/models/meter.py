"""METER: CLIP's ViT-B/16 and RoBERTa, fused by two streams that cross-attend to each other."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import MODELS
from PIL import Image
from torch import Tensor, nn

from arp.models.blocks import (
    HEAD_WIDTH,
    BertLayer,
    Match,
    Tap,
    TextStack,
    bert_source,
    clip_block,
    clip_source,
    clip_tokens,
)
from arp.models.checkpoints import State, resize_positions, without
from arp.models.vlm import VisionLanguageModel

# The remains of CLIP's text tower, and the heads of other objectives.
UNUSED = (
    *("vit_model.positional_embedding", "vit_model.ln_final.", "rank_output.", "mlm_score."),
    *("text_transformer.pooler.", "text_transformer.embeddings.position_ids"),
)
POSITIONS = "vit_model.visual.positional_embedding"


def _holding(**modules: nn.Module) -> Any:
    return nn.ModuleDict(modules)


@MODELS.register_module()
class METER(VisionLanguageModel):
    """The map is the class token's self-attention in the image stream. The score is the match's log odds.

    The authors differentiate its log probability. That gives the same heatmap, until it saturates.
    """

    title, tokenizer_name = "METER", "FacebookAI/roberta-base"
    published = (
        "https://github.com/zdou0830/METER/releases/download/checkpoint/meter_clip16_288_roberta_coco.ckpt"
    )
    max_tokens, default_layer, resample = 40, 3, Image.Resampling.BICUBIC
    images_per_pass, pairs_per_pass = 4, 4

    def build(self, width: int = 768, depth: int = 12, side: int = 384) -> Sequence[int]:
        from open_clip.transformer import QuickGELU, VisionTransformer

        self.side, steps = side, range(depth // 2)
        tower = VisionTransformer(side, 16, width, depth - 1, width // HEAD_WIDTH, 4.0, act_layer=QuickGELU)
        tower.proj = None
        self.vit_model = _holding(visual=tower)
        self.text_transformer = TextStack(width, depth, plain=depth, tables=(50265, 514, 1), eps=1e-5)
        self.cross_modal_text_transform = nn.Linear(width, width)
        self.cross_modal_image_transform = nn.Linear(width, width)
        self.token_type_embeddings = nn.Embedding(2, width)
        self.cross_modal_text_layers: Any = nn.ModuleList(BertLayer(width, 1e-12, cross=True) for _ in steps)
        self.cross_modal_image_layers: Any = nn.ModuleList(BertLayer(width, 1e-12, cross=True) for _ in steps)
        self.cross_modal_text_pooler = _holding(dense=nn.Linear(width, width))
        self.cross_modal_image_pooler = _holding(dense=nn.Linear(width, width))
        self.itm_score = _holding(fc=nn.Linear(2 * width, 2))
        return steps

    def adapt(self, state: State, path: Path) -> State:
        state = without(state, *UNUSED)
        resize_positions(state, POSITIONS, self.get_parameter(POSITIONS))
        return state

    def encode_images(self, pixels: Tensor) -> list[Any]:
        tower = self.vit_model.visual
        x = clip_tokens(tower, pixels)
        for block in tower.transformer.resblocks:
            x = clip_block(block, x, clip_source(block, x))
        return [self.cross_modal_image_transform(tower.ln_post(x)) + self.token_type_embeddings.weight[1]]

    def encode_texts(self, ids: Tensor, valid: Tensor) -> Tensor:
        x = self.text_transformer(ids, valid, first_position=2)  # RoBERTa counts on from its padding id
        return self.cross_modal_text_transform(x) + self.token_type_embeddings.weight[0]

    def match(self, images: list[Any], text: Tensor, valid: Tensor, tap: Tap | None) -> Match:
        (image,) = images
        steps = zip(self.cross_modal_text_layers, self.cross_modal_image_layers, strict=True)
        for index, (text_layer, image_layer) in enumerate(steps):
            sources = (
                bert_source(image_layer.attention, image),
                bert_source(image_layer.crossattention, text, valid),
            )
            text = text_layer(
                text,
                bert_source(text_layer.attention, text, valid),
                bert_source(text_layer.crossattention, image),
            )
            # The class token goes apart: no gradient passes through the patches of the tapped layer, and
            # nothing reads those of the last.
            parts = [image_layer(image[:, :1], *sources, own_tap=tap if index == self.layer else None)]
            if image_layer is not self.cross_modal_image_layers[-1]:
                parts.append(image_layer(image[:, 1:], *sources))
            image = torch.cat(parts, 1)
        pooled = (
            self.cross_modal_text_pooler.dense(text[:, 0]),
            self.cross_modal_image_pooler.dense(image[:, 0]),
        )
        no, yes = self.itm_score.fc(torch.cat(pooled, -1).tanh()).unbind(-1)
        return Match(yes - no, yes - no)
