"""Turns the tensors of a Grounding DINO that another library wrote into a whole, checked model."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.registry import DefaultScope
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from image_mask.engine.config import shipped_config
from image_mask.engine.fit import require_fit
from image_mask.errors import UserError
from image_mask.weights.architecture import DENOISING, infer_architecture
from image_mask.weights.conversion import State, count_indices, rows_for, to_mmdet
from image_mask.weights.names import BERT, Layout
from image_mask.weights.statements import Statements
from image_mask.weights.stored import StoredModel
from image_mask.weights.text_encoder import choose_text_encoder

BASE_CONFIG = "gdino_swint_baseline"

_SIGNATURES = {
    f"{BERT}.": Layout.MMDET,
    "model.text_backbone.": Layout.TRANSFORMERS,
    "transformer.encoder.fusion_layers.": Layout.IDEA,
}
# No output depends on these. The last is a norm that transformers 5 builds and never uses.
_IGNORED = re.compile(
    rf"label_enc\.weight|{BERT}\.(embeddings\.position_ids|pooler\.dense\.(weight|bias))"
    r"|backbone\..*\.relative_position_index|model\.backbone\.conv_encoder\.model\.layernorm\.(weight|bias)"
)


def adopt(tensors: Mapping[str, Tensor], stated: Statements, source: str) -> StoredModel:
    layout = _recognise(tensors, source)
    state = to_mmdet(tensors, layout, rows_for(tensors), source)
    state = {key: tensor.float() for key, tensor in state.items() if not _IGNORED.fullmatch(key)}
    is_original = layout is not Layout.MMDET and "bbox_head.cls_branches.0.bias" not in state
    if is_original if stated.shared_heads is None else stated.shared_heads:
        _repeat_shared_heads(state)

    config = shipped_config(BASE_CONFIG)
    config.model.train_all_proposals = False  # as the published models were trained
    try:
        config.merge_from_dict({"model": infer_architecture(state)})
        config.merge_from_dict({f"model.{key}": value for key, value in stated.model.items()})
        config.model.language_model.name = choose_text_encoder(state, stated.text_encoder, source)
        wanted = hollow_model(config.model).state_dict()
    except KeyError as error:
        raise UserError(f"{source}: is no whole Grounding DINO on Swin: it lacks {error.args[0]}.") from None
    except (AssertionError, ArithmeticError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise UserError(
            f"{source}: its shapes and config make no Grounding DINO on Swin ({error})."
        ) from None
    if stated.image_scale:
        _set_image_scale(config, stated.image_scale)

    _fill_excused(state, wanted, config.model)
    require_fit(state, wanted, f"{source}: does not fit Grounding DINO. Under mmdet's names:")
    return StoredModel(config, state, source=source)


def hollow_model(model: ConfigDict) -> nn.Module:
    """With its parameters on the meta device. mmdet's Swin cannot be built wholly there."""

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> Any:
        return nn.Parameter(parameter.to("meta"), parameter.requires_grad)

    with (
        register_module_parameter_registration_hook(to_meta),
        DefaultScope.overwrite_default_scope("mmdet"),
        torch.random.fork_rng(devices=[]),
    ):
        return MODELS.build(model)


def _recognise(tensors: Mapping[str, Tensor], source: str) -> Layout:
    for start, layout in _SIGNATURES.items():
        if any(key.startswith(start) for key in tensors):
            return layout
    raise UserError(
        f"{source}: is neither image-mask's model.pth nor a Grounding DINO from mmdet, transformers or IDEA, "
        f"nor its authors' YOLO-World. Its first key is {next(iter(tensors))}."
    )


def _repeat_shared_heads(state: State) -> None:
    """A shared head may be saved once. Ours are separate, so that each starts as a copy."""
    layers = range(1, count_indices(state, "decoder.layers."))
    for branches in ("bbox_head.reg_branches.", "bbox_head.cls_branches."):
        if not any(key.startswith(f"{branches}{i}.") for key in state for i in layers):
            for key in [key for key in state if key.startswith(f"{branches}0.")]:
                state |= {key.replace(".0.", f".{i}.", 1): state[key].clone() for i in layers}


def _fill_excused(state: State, wanted: State, model: ConfigDict) -> None:
    state |= {key: tensor for key, tensor in wanted.items() if key.endswith(".relative_position_index")}
    if DENOISING not in state:  # Only training reads it. This is nn.Embedding's own start.
        state[DENOISING] = torch.randn(wanted[DENOISING].shape, generator=torch.Generator().manual_seed(0))
    scales = [key for key in wanted if key.endswith(".log_scale")]
    if not any(key in state for key in scales):
        state |= {key: torch.tensor([model.bbox_head.log_scale]) for key in scales}


def _set_image_scale(config: Config, scale: tuple[int, int]) -> None:
    for loader in (config.val_dataloader, config.test_dataloader):
        for step in loader.dataset.pipeline:
            if "scale" in step:
                step.scale = scale
