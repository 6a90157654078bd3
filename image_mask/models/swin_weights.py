"""Swin's weights from the Hugging Face hub, under mmdet's names."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from mmdet.models.backbones import SwinTransformer
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from image_mask.errors import UserError

_FILE = "model.safetensors"

# Where two names are given, the first is in the hub's files and the second in transformers 5's modules.
_BLOCK_NAMES = {
    r"layernorm_before": "norm1",
    r"attention\.(?:self\.query|q_proj)": "attn.w_msa.query",
    r"attention\.(?:self\.key|k_proj)": "attn.w_msa.key",
    r"attention\.(?:self\.value|v_proj)": "attn.w_msa.value",
    r"attention\.(?:self|relative_position_bias)": "attn.w_msa",
    r"attention\.(?:output\.dense|o_proj)": "attn.w_msa.proj",
    r"layernorm_after": "norm2",
    r"(?:intermediate\.dense|mlp\.fc1)": "ffn.layers.0.0",
    r"(?:output\.dense|mlp\.fc2)": "ffn.layers.1",
}
_MODULE_NAMES = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.projection",
    r"embeddings\.norm": "patch_embed.norm",
    r"encoder\.layers\.(\d+)\.downsample\.(norm|reduction)": r"stages.\1.downsample.\2",
    **{
        rf"encoder\.layers\.(\d+)\.blocks\.(\d+)\.{theirs}": rf"stages.\1.blocks.\2.{ours}"
        for theirs, ours in _BLOCK_NAMES.items()
    },
}


def convert_hub_swin(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Turn the state dict of transformers' Swin into that of mmdet's.

    The final `layernorm` becomes the last stage's output norm. The classifier and the recomputable
    `relative_position_index` are dropped. Unknown keys pass through, for the loader to report.
    """
    stages = {match[1] for key in state if (match := re.search(r"encoder\.layers\.(\d+)\.", key))}
    names = {**_MODULE_NAMES, "layernorm": f"norm{len(stages) - 1}"}
    converted = {}
    for key, tensor in state.items():
        module, _, leaf = key.removeprefix("swin.").rpartition(".")
        if module == "classifier" or leaf == "relative_position_index":
            continue
        for theirs, ours in names.items():
            if match := re.fullmatch(theirs, module):
                key = f"{match.expand(ours)}.{leaf}"
                break
        converted[key] = _in_unfold_order(tensor) if ".downsample." in key else tensor

    for key in [key for key in converted if ".w_msa.query." in key]:
        parts = [key.replace("query", part) for part in ("query", "key", "value")]
        if all(part in converted and converted[part].shape == converted[key].shape for part in parts):
            converted[key.replace("query", "qkv")] = torch.cat([converted.pop(part) for part in parts])
    return converted


def _in_unfold_order(tensor: Tensor) -> Tensor:
    """Patch merging's last axis, from (column, row, channel) to nn.Unfold's (channel, row, column)."""
    if tensor.dim() == 0 or tensor.shape[-1] % 4:  # The loader reports the shape.
        return tensor
    return tensor.unflatten(-1, (2, 2, -1)).transpose(-3, -1).flatten(-3)


def load_hub_swin(swin: SwinTransformer, source: str) -> None:
    """Load an ImageNet Swin, named by its hub id or its folder, into mmdet's class. Every key must fit."""
    state = convert_hub_swin(_read(source))
    own = swin.state_dict()
    for key in [key for key in state if _is_output_norm(key) and key not in own]:
        del state[key]  # The last stage is not among the outputs.
    last_norm = f"norm{len(swin.stages) - 1}."
    for key, tensor in own.items():
        if key.endswith(".relative_position_index"):
            state[key] = tensor
        elif _is_output_norm(key) and not key.startswith(last_norm):  # A classifier has only the last.
            state.setdefault(key, torch.full_like(tensor, key.endswith(".weight")))

    faults = {
        "missing": [key for key in own if key not in state],
        "unexpected": [key for key in state if key not in own],
        "of another shape": [key for key in own if key in state and state[key].shape != own[key].shape],
    }
    if any(faults.values()):
        lines = [
            f"  {len(keys)} {fault}: {', '.join(keys[:3])}{', ...' if keys[3:] else ''}"
            for fault, keys in faults.items()
            if keys
        ]
        raise UserError("\n".join([f"The weights in {source!r} do not fit the Swin in the config:", *lines]))
    swin.load_state_dict(state)


def _is_output_norm(key: str) -> bool:
    return re.fullmatch(r"norm\d+\.(weight|bias)", key) is not None


def _read(source: str) -> dict[str, Tensor]:
    folder = Path(source).expanduser()
    if folder.is_dir():
        path = str(folder / _FILE)
    else:
        try:
            cached = try_to_load_from_cache(source, _FILE)  # First, so that a run needs no network.
            path = cached if isinstance(cached, str) else hf_hub_download(source, _FILE)
        except Exception as error:  # The hub's client raises its HTTP library's errors, and many others.
            raise UserError(
                f"Swin's weights {source!r} are not a folder, and the hub did not give them: {error}"
            ) from error
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read Swin's weights in {path}: {error}") from error
