"""Loads a CLIP text tower that open_clip wrote into transformers' class, whose names YOLO-World uses."""

import re
from collections.abc import Mapping

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from image_mask.engine.fit import require_fit
from image_mask.errors import UserError
from image_mask.weights import hub
from image_mask.weights.conversion import State

FILE = "open_clip_model.safetensors"

_OUTER = {
    "token_embedding.weight": "text_model.embeddings.token_embedding.weight",
    "positional_embedding": "text_model.embeddings.position_embedding.weight",
    "ln_final.weight": "text_model.final_layer_norm.weight",
    "ln_final.bias": "text_model.final_layer_norm.bias",
}
# A fused tensor is cut into as many parts as it has names here.
_IN_A_LAYER = {
    "ln_1.": ["layer_norm1"],
    "ln_2.": ["layer_norm2"],
    "mlp.c_fc.": ["mlp.fc1"],
    "mlp.c_proj.": ["mlp.fc2"],
    "attn.out_proj.": ["self_attn.out_proj"],
    "attn.in_proj_": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
}


def from_open_clip(tensors: Mapping[str, Tensor]) -> State:
    """The text tower's tensors under the names of `CLIPTextModelWithProjection`."""
    state = {}
    for key, tensor in tensors.items():
        if key in _OUTER:
            state[_OUTER[key]] = tensor
        elif key == "text_projection":
            state["text_projection.weight"] = tensor.T
        elif found := re.fullmatch(r"transformer\.resblocks\.(\d+)\.(.+)(weight|bias)", key):
            names = _IN_A_LAYER.get(found[2], [found[2]])
            for name, part in zip(names, tensor.chunk(len(names)), strict=True):
                state[f"text_model.encoder.layers.{found[1]}.{name}.{found[3]}"] = part
    return state


def load_clip_text(model: nn.Module, name: str) -> None:
    """`name` is a hub id or a folder."""
    path = hub.fetch_file(name, FILE)
    try:
        with safe_open(path, "pt") as file:
            keys = file.keys()
            state = from_open_clip({key: file.get_tensor(key) for key in keys if "visual." not in key})
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the weights in {path}: {error}") from None
    require_fit(state, model.state_dict(), f"{name}: does not fit this CLIP text encoder.")
    model.load_state_dict(state)
