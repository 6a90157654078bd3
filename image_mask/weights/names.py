"""What mmdet, transformers and IDEA's original code each call Grounding DINO's tensors.

A row matches the start of a key. `#` is an index, and `*` is query, key and value, which transformers alone
keeps apart. The first row that matches applies. transformers' names are those of its published files.
"""

from collections.abc import Iterable
from enum import IntEnum

Row = tuple[str, str, str]


class Layout(IntEnum):
    """The columns of a row."""

    MMDET = 0
    TRANSFORMERS = 1
    IDEA = 2


def _under(parent: Row, *rows: Row) -> list[Row]:
    return [(parent[0] + row[0], parent[1] + row[1], parent[2] + row[2]) for row in rows]


def _attention(parent: Row) -> list[Row]:
    return _under(
        parent,
        (".attn.in_proj_weight", ".*.weight", ".in_proj_weight"),
        (".attn.in_proj_bias", ".*.bias", ".in_proj_bias"),
        (".attn.out_proj", ".out_proj", ".out_proj"),
    )


def _box_head(parent: Row) -> list[Row]:
    return _under(parent, *((f".{2 * i}", f".layers.{i}", f".layers.{i}") for i in range(3)))


SWIN: list[Row] = [
    ("patch_embed.projection", "embeddings.patch_embeddings.projection", "patch_embed.proj"),
    ("patch_embed.norm", "embeddings.norm", "patch_embed.norm"),
    ("stages.#.downsample", "encoder.layers.#.downsample", "layers.#.downsample"),
    *_under(
        ("stages.#.blocks.#.", "encoder.layers.#.blocks.#.", "layers.#.blocks.#."),
        ("norm1", "layernorm_before", "norm1"),
        ("attn.w_msa.qkv", "attention.self.*", "attn.qkv"),
        ("attn.w_msa.proj", "attention.output.dense", "attn.proj"),
        *_under(
            ("attn.w_msa.", "attention.self.", "attn."),
            ("relative_position_bias_table",) * 3,
            ("relative_position_index",) * 3,
        ),
        ("norm2", "layernorm_after", "norm2"),
        ("ffn.layers.0.0", "intermediate.dense", "mlp.fc1"),
        ("ffn.layers.1", "output.dense", "mlp.fc2"),
    ),
]

_FEED_FORWARD: list[Row] = [("ffn.layers.0.0", "fc1", "linear1"), ("ffn.layers.1", "fc2", "linear2")]

_ENCODER = [
    *_under(
        ("encoder.layers.#.", "model.encoder.layers.#.deformable_layer.", "transformer.encoder.layers.#."),
        ("self_attn", "self_attn", "self_attn"),
        ("norms.0", "self_attn_layer_norm", "norm1"),
        *_FEED_FORWARD,
        ("norms.1", "final_layer_norm", "norm2"),
    ),
    *_under(
        (
            "encoder.text_layers.#.",
            "model.encoder.layers.#.text_enhancer_layer.",
            "transformer.encoder.text_layers.#.",
        ),
        *_attention(("self_attn", "self_attn", "self_attn")),
        ("norms.0", "layer_norm_before", "norm1"),
        *_FEED_FORWARD,
        ("norms.1", "layer_norm_after", "norm2"),
    ),
    *_under(
        (
            "encoder.fusion_layers.#.",
            "model.encoder.layers.#.fusion_layer.",
            "transformer.encoder.fusion_layers.#.",
        ),
        *(
            (ours.format(letter), theirs.format(word), ours.format(letter))
            for letter, word in (("v", "vision"), ("l", "text"))
            for ours, theirs in (
                ("gamma_{}", "{}_param"),
                ("layer_norm_{}", "layer_norm_{}"),
                ("attn.{}_proj", "attn.{}_proj"),
                ("attn.values_{}_proj", "attn.values_{}_proj"),
                ("attn.out_{}_proj", "attn.out_{}_proj"),
            )
        ),
    ),
]

_DECODER = _under(
    ("decoder.", "model.decoder.", "transformer.decoder."),
    ("norm", "layer_norm", "norm"),
    ("ref_point_head", "reference_points_head", "ref_point_head"),
    *_under(
        ("layers.#.", "layers.#.", "layers.#."),
        *_attention(("self_attn", "self_attn", "self_attn")),
        ("norms.0", "self_attn_layer_norm", "norm2"),
        *_attention(("cross_attn_text", "encoder_attn_text", "ca_text")),
        ("norms.1", "encoder_attn_text_layer_norm", "catext_norm"),
        ("cross_attn", "encoder_attn", "cross_attn"),
        ("norms.2", "encoder_attn_layer_norm", "norm1"),
        *_FEED_FORWARD,
        ("norms.3", "final_layer_norm", "norm3"),
    ),
)

BERT = "language_model.language_backbone.body.model"


def detector_rows(decoder_layers: int, backbone_maps: int) -> Iterable[Row]:
    """The whole table. mmdet numbers the proposals' heads, and the others the extra level, after the rest."""
    yield from _under(
        ("backbone.", "model.backbone.conv_encoder.model.", "backbone.0."),
        *SWIN,
        *((f"norm{i}", f"hidden_states_norms.stage{i + 1}", f"norm{i}") for i in range(4)),
    )
    for ours, index in (("extra_convs.0", backbone_maps), ("convs.#", "#")):
        level = (f"neck.{ours}.", f"model.input_proj_vision.{index}.", f"input_proj.{index}.")
        yield from _under(level, ("conv", "0", "0"), ("gn", "1", "1"))
    yield BERT, "model.text_backbone", "bert"
    yield "text_feat_map", "model.text_projection", "feat_map"
    yield "level_embed", "model.level_embed", "transformer.level_embed"
    yield "query_embedding", "model.query_position_embeddings", "transformer.tgt_embed"
    yield "memory_trans_fc", "model.enc_output", "transformer.enc_output"
    yield "memory_trans_norm", "model.enc_output_norm", "transformer.enc_output_norm"
    yield from _ENCODER
    yield from _DECODER

    boxes, logits = "bbox_head.reg_branches", "bbox_head.cls_branches"
    yield from _box_head(
        (f"{boxes}.{decoder_layers}", "model.encoder_output_bbox_embed", "transformer.enc_out_bbox_embed")
    )
    yield f"{logits}.{decoder_layers}", "model.encoder_output_class_embed", "transformer.enc_out_class_embed"
    # The decoder's heads have two names, and a file may keep either or both.
    for theirs, original in (("", ""), ("model.decoder.", "transformer.decoder.")):
        yield from _box_head((f"{boxes}.#", f"{theirs}bbox_embed.#", f"{original}bbox_embed.#"))
        yield f"{logits}.#", f"{theirs}class_embed.#", f"{original}class_embed.#"
