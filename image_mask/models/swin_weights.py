"""Swin's weights from the Hugging Face hub, under mmdet's names."""

import re
from collections.abc import Mapping

import torch
from mmdet.models.backbones import SwinTransformer
from torch import Tensor

from image_mask.engine.fit import require_fit
from image_mask.weights import hub
from image_mask.weights.conversion import count_indices, to_mmdet
from image_mask.weights.names import SWIN, Layout
from image_mask.weights.opening import read_safetensors

_FILE = "model.safetensors"


def convert_hub_swin(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Turn the state dict of transformers' Swin into that of mmdet's.

    The final `layernorm` becomes the last stage's output norm. The classifier and the recomputable
    `relative_position_index` are dropped. Unknown keys pass through, for the loader to report.
    """
    kept = {
        key.removeprefix("swin."): tensor
        for key, tensor in state.items()
        if not key.startswith("classifier.") and not key.endswith(".relative_position_index")
    }
    last_norm = (f"norm{count_indices(kept, 'encoder.layers.') - 1}", "layernorm", "norm")
    return to_mmdet(kept, Layout.TRANSFORMERS, [*SWIN, last_norm], "Swin's weights")


def load_hub_swin(swin: SwinTransformer, source: str) -> None:
    """Load an ImageNet Swin, named by its hub id or its folder, into mmdet's class. Every key must fit."""
    state = convert_hub_swin(read_safetensors(hub.fetch_file(source, _FILE)))
    own = swin.state_dict()
    for key in [key for key in state if _is_output_norm(key) and key not in own]:
        del state[key]  # The last stage is not among the outputs.
    last_norm = f"norm{len(swin.stages) - 1}."
    for key, tensor in own.items():
        if key.endswith(".relative_position_index"):
            state[key] = tensor
        elif _is_output_norm(key) and not key.startswith(last_norm):  # A classifier has only the last.
            state.setdefault(key, torch.full_like(tensor, key.endswith(".weight")))

    require_fit(state, own, f"The weights in {source!r} do not fit the Swin in the config:")
    swin.load_state_dict(state)


def _is_output_norm(key: str) -> bool:
    return re.fullmatch(r"norm\d+\.(weight|bias)", key) is not None
