"""Reads a Grounding DINO's sizes off its tensors."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from image_mask.weights.conversion import count_indices

SAMPLING_POINTS = 4
DENOISING = "dn_query_generator.label_embedding.weight"


def swin_sizes(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Arguments of mmdet's `SwinTransformer`."""
    stages = range(count_indices(state, "backbone.stages."))
    tables = [state[f"backbone.stages.{i}.blocks.0.attn.w_msa.relative_position_bias_table"] for i in stages]
    return dict(
        embed_dims=len(state["backbone.patch_embed.projection.weight"]),
        depths=tuple(count_indices(state, f"backbone.stages.{i}.blocks.") for i in stages),
        num_heads=tuple(table.shape[1] for table in tables),
        window_size=(math.isqrt(len(tables[0])) + 1) // 2,  # A table has (2 x window - 1)^2 rows.
        out_indices=tuple(i for i in stages if f"backbone.norm{i}.weight" in state),
    )


def detector_sizes(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Arguments of `FastGroundingDINO`, for all that follows the neck."""
    levels, channels = state["level_embed"].shape
    samples = len(state["decoder.layers.0.cross_attn.attention_weights.bias"])
    stacks = {
        name: dict(
            num_layers=count_indices((key for key in state if key.startswith(name)), f"{name}.layers."),
            ffn_channels=len(state[f"{name}.layers.0.ffn.layers.0.0.weight"]),
        )
        for name in ("encoder", "decoder")
    }
    return dict(
        stacks,
        channels=channels,
        num_heads=samples // (levels * SAMPLING_POINTS),
        num_queries=len(state["query_embedding.weight"]),
    )


def infer_architecture(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Entries for a config's `model`. Raises KeyError for a tensor that it needs and does not find."""
    swin, sizes = swin_sizes(state), detector_sizes(state)
    has_bias, has_scale = (
        any(key.startswith("bbox_head.cls_branches.") and key.endswith(leaf) for key in state)
        for leaf in (".bias", ".log_scale")
    )
    # Division by sqrt(C) leaves no tensor behind. In the published models it goes with the bias.
    log_scale = 0.0 if has_scale else "auto" if has_bias else None
    return dict(
        sizes,
        backbone=dict(swin, hub_weights=None, drop_path_rate=0.3 if swin["embed_dims"] == 128 else 0.2),
        neck=dict(
            in_channels=[swin["embed_dims"] * 2**i for i in swin["out_indices"]],
            out_channels=sizes["channels"],
            num_outs=len(state["level_embed"]),
        ),
        bbox_head=dict(log_scale=log_scale, bias=has_bias),
        denoising_labels=len(state[DENOISING]) if DENOISING in state else 256 if has_bias else 80,
    )
