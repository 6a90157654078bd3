"""OpenAI's CLIP ViT-B/32 on open_clip, and its LoRA fine-tunes TSVLC and DAC."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor

from arp.models.blocks import HEAD_WIDTH, Match, Tap, clip_block, clip_source, clip_tokens
from arp.models.checkpoints import State, without
from arp.models.vlm import MEAN, STD, VisionLanguageModel
from image_mask.errors import UserError
from image_mask.files import replacing, require_absent, write_json

LORA_SCALE = 0.25  # alpha 1 over rank 4, in both fine-tunes


@MODELS.register_module()
class CLIP(VisionLanguageModel):
    """The map is the class token's self-attention in the last image block. The score is the similarity."""

    title, published = "CLIP", "timm/vit_base_patch32_clip_224.openai"
    max_tokens, default_layer = 77, 11
    images_per_pass, pairs_per_pass = 32, 128

    def build(self, width: int = 768, text_width: int = 512, depth: int = 12) -> Sequence[int]:
        import open_clip

        self.side = 224
        vision = dict(image_size=self.side, patch_size=32, width=width, layers=depth)
        text = dict(width=text_width, heads=text_width // HEAD_WIDTH, layers=depth)
        self.architecture = dict(embed_dim=text_width, vision_cfg=vision, text_cfg=text, quick_gelu=True)
        self.clip = open_clip.CLIP(**self.architecture)
        return range(depth)

    def adapt(self, state: State, path: Path) -> State:
        state = without(state, "input_resolution", "context_length", "vocab_size")
        for name in [name for name in state if name.endswith("lora_A")]:
            stem = name.removesuffix("lora_A")
            target = f"{stem}weight" if stem.endswith(".") else stem.removesuffix("_")
            try:
                update = state.pop(f"{stem}lora_B").float() @ state.pop(name).float()
                state[target] = state[target] + LORA_SCALE * update.view_as(state[target])
            except KeyError, RuntimeError:
                raise UserError(
                    f"{path}: its LoRA weights at {stem} are not those of TSVLC or DAC."
                ) from None
        return {f"clip.{name.removeprefix('clip.')}": tensor for name, tensor in state.items()}

    @cached_property
    def tokenizer(self) -> Any:
        from open_clip.tokenizer import SimpleTokenizer

        return SimpleTokenizer()

    def token_ids(self, text: str) -> list[int]:
        return [self.tokenizer.sot_token_id, *self.tokenizer.encode(text), self.tokenizer.eot_token_id]

    def encode_images(self, pixels: Tensor) -> list[Any]:
        x, blocks = clip_tokens(self.clip.visual, pixels), self.clip.visual.transformer.resblocks
        for block in blocks[: self.layer]:
            x = clip_block(block, x, clip_source(block, x))
        is_last = self.layer == len(blocks) - 1  # then the class token alone goes on
        return [x[:, :1] if is_last else x, clip_source(blocks[self.layer], x)]

    def encode_texts(self, ids: Tensor, valid: Tensor) -> Tensor:
        clip, length = self.clip, ids.shape[1]
        x = clip.token_embedding(ids) + clip.positional_embedding[:length]
        earlier = valid.new_ones(length, length).tril()
        for block in clip.transformer.resblocks:
            x = clip_block(block, x, clip_source(block, x, earlier))
        closing = x.take_along_dim(valid.sum(1)[:, None, None] - 1, 1)
        return F.normalize(clip.ln_final(closing) @ clip.text_projection, dim=-1)

    def embed_images(self, images: list[Any], tap: Tap | None = None) -> Tensor:
        """(B, C), of unit length times the temperature's inverse."""
        (x, source), tower = images, self.clip.visual
        first, *later = tower.transformer.resblocks[self.layer :]
        others = [clip_block(first, x[:, 1:], source)] if later else []
        x = torch.cat([clip_block(first, x[:, :1], source, tap), *others], 1)
        for block in later:
            x = clip_block(block, x, clip_source(block, x))
        return self.clip.logit_scale.exp() * F.normalize(tower.ln_post(x[:, 0]) @ tower.proj, dim=-1)

    def match(self, images: list[Any], text: Tensor, valid: Tensor, tap: Tap | None) -> Match:
        similarity = (self.embed_images(images, tap) * text[:, 0]).sum(-1)
        return Match(similarity, similarity)

    def matching_loss(self, images: list[Any], text: Tensor, valid: Tensor, owners: Tensor) -> Tensor:
        """The contrastive loss, for the images' first texts and for their second."""
        embedded = self.embed_images(images)
        # (2, texts, images)
        similarities = (text[:, 0] @ embedded.T).unflatten(0, (-1, len(embedded))).float()
        return F.cross_entropy(torch.cat([similarities, similarities.mT]).flatten(0, 1), owners.repeat(2))

    def export(self, folder: Path) -> None:
        """open_clip's own layout. The config goes with the weights, which are wrong without QuickGELU."""
        weights, config = folder / "open_clip_model.safetensors", folder / "open_clip_config.json"
        require_absent(weights, config)
        with replacing(weights) as partial:
            partial.write_bytes(safetensors.torch.save(self.clip.state_dict()))
        write_json(
            config, dict(model_cfg=self.architecture, preprocess_cfg=dict(mean=MEAN, std=STD)), indent=2
        )
