"""A folder that transformers' `from_pretrained` opens: weights, config and processor."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
import transformers
from mmengine.config import ConfigDict
from safetensors import SafetensorError
from safetensors.torch import save_file
from transformers.models.grounding_dino.modeling_grounding_dino import SPECIAL_TOKENS

from image_mask.errors import UserError
from image_mask.files import PARTIAL, require_absent
from image_mask.weights import StoredModel
from image_mask.weights.architecture import DENOISING, detector_sizes, swin_sizes
from image_mask.weights.conversion import State, to_transformers

# Options that the export carries over, or that prediction does not depend on.
_SWIN_OPTIONS = {
    *("type", "embed_dims", "depths", "num_heads", "window_size", "out_indices", "pretrain_img_size"),
    *("hub_weights", "init_cfg", "convert_weights", "frozen_stages", "with_cp"),
    *("drop_rate", "attn_drop_rate", "drop_path_rate"),
}
_SWIN_DEFAULTS = dict(mlp_ratio=4, qkv_bias=True, qk_scale=None, patch_norm=True, patch_size=4)
_NECK = dict(
    type="ChannelMapper", kernel_size=1, act_cfg=None, bias=True, norm_cfg=dict(type="GN", num_groups=32)
)


def export_transformers(stored: StoredModel, out: Path, classes: list[str] | None = None) -> None:
    """Write the folder `out`. `classes` become the config's `id2label`; prompts stay free."""
    require_absent(out)
    model = stored.detector_config()
    _require_standard(model, stored.source)
    built: Any = stored.build()
    state = {
        key: tensor
        for key, tensor in built.state_dict().items()
        if key != DENOISING and not key.endswith(".relative_position_index")
    }
    family = _settle_logit_form(built, state, stored.source)
    config = _config(family, built, state, stored.prompt_names(classes))
    processor = _processor(stored, built.language_model.tokenizer)
    with _new_folder(out) as folder:
        save_file(to_transformers(state), folder / "model.safetensors", metadata={"format": "pt"})
        config.save_pretrained(folder)
        processor.save_pretrained(folder)


def _refuse(source: str, what: str) -> NoReturn:
    raise UserError(
        f"{source}: transformers' Grounding DINO cannot express {what}. Try --format mmdet or onnx."
    )


def _require_standard(model: ConfigDict, source: str) -> None:
    if model.type != "FastGroundingDINO":
        _refuse(source, f"a detector of type {model.type}")
    if model.backbone.type not in ("FastSwin", "SwinTransformer"):
        _refuse(source, f"a backbone of type {model.backbone.type}")
    for key, value in model.backbone.items():
        if key not in _SWIN_OPTIONS and (key, value) not in _SWIN_DEFAULTS.items():
            _refuse(source, f"backbone.{key}={value!r}")
    for key, value in _NECK.items():
        if model.neck.get(key, "unset") != value:
            _refuse(source, f"a neck without {key}={value!r}")
    if model.neck.num_outs > len(model.neck.in_channels) + 1:
        _refuse(source, "more than one level beyond the backbone's")


def _settle_logit_form(built: Any, state: State, source: str) -> str:
    """The family of classes whose logits are this model's. Gives `state` that family's tensors."""
    contrast = built.bbox_head.cls_branches[0]
    if contrast.auto_scale:
        for index in range(len(built.bbox_head.cls_branches)):
            state.setdefault(f"bbox_head.cls_branches.{index}.bias", torch.zeros(1))
        return "MMGroundingDino"
    for key in [key for key in state if key.startswith("bbox_head.cls_branches.")]:
        if value := state.pop(key).item():  # A bias or a log scale of zero changes nothing.
            _refuse(source, f"{key}={value:.3g}: it has a bare dot product, or that over sqrt(C) plus a bias")
    return "GroundingDino"


def _config(family: str, built: Any, state: State, classes: list[str] | None) -> Any:
    swin, sizes = swin_sizes(state), detector_sizes(state)
    options = dict(
        architectures=[f"{family}ForObjectDetection"],
        backbone_config=dict(
            model_type="swin",
            embed_dim=swin["embed_dims"],
            depths=list(swin["depths"]),
            num_heads=list(swin["num_heads"]),
            window_size=swin["window_size"],
            out_indices=[index + 1 for index in swin["out_indices"]],  # transformers counts the stem.
        ),
        text_config=built.language_model.bert.config,
        d_model=sizes["channels"],
        num_queries=sizes["num_queries"],
        num_feature_levels=len(state["level_embed"]),
        max_text_len=built.language_model.max_tokens,
        decoder_bbox_embed_share=False,
    )
    for stack in ("encoder", "decoder"):
        options[f"{stack}_layers"] = sizes[stack]["num_layers"]
        options[f"{stack}_ffn_dim"] = sizes[stack]["ffn_channels"]
        options[f"{stack}_attention_heads"] = sizes["num_heads"]
    if family == "MMGroundingDino":
        options["decoder_cls_embed_share"] = False
    if classes:
        options.update(
            id2label=dict(enumerate(classes)), label2id={name: i for i, name in enumerate(classes)}
        )
    return getattr(transformers, f"{family}Config")(**options)


def _processor(stored: StoredModel, tokenizer: Any) -> Any:
    if tokenizer.convert_tokens_to_ids(["[CLS]", "[SEP]", ".", "?"]) != list(SPECIAL_TOKENS):
        _refuse(stored.source, "this vocabulary, as it splits prompts at bert-base-uncased's token ids")
    steps = [
        step
        for step in stored.config.test_dataloader.dataset.pipeline
        if not step["type"].startswith(("Load", "Pack"))
    ]
    kinds = [step["type"] for step in steps]
    if kinds not in (["Resize"], ["FixScaleResize"]) or not (
        steps[0].get("keep_ratio") and steps[0].get("scale")
    ):
        _refuse(stored.source, "a test pipeline other than one resize to a `scale` that keeps the ratio")
    scale = steps[0]["scale"]
    sides = [scale] if isinstance(scale, int) else scale
    pixels = stored.config.model.get("data_preprocessor") or {}
    if not pixels.get("bgr_to_rgb") or not pixels.get("mean") or pixels.get("pad_size_divisor", 1) != 1:
        _refuse(stored.source, "inputs other than normalised RGB without padding")
    images = transformers.GroundingDinoImageProcessor(
        size=dict(shortest_edge=min(sides), longest_edge=max(sides)),
        image_mean=[value / 255 for value in pixels["mean"]],
        image_std=[value / 255 for value in pixels["std"]],
    )
    return transformers.GroundingDinoProcessor(images, tokenizer)


@contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    """Gives a folder to fill, which then becomes `path` in one step."""
    partial = path.with_name(PARTIAL + path.name)
    try:
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        yield partial
        partial.rename(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path}: cannot be written ({error})") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
