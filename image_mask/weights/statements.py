"""What the config that came with foreign weights says, and their shapes cannot show."""

import ast
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from image_mask.errors import UserError
from image_mask.weights.architecture import SAMPLING_POINTS

ORIGINAL_TYPE, MM_TYPE = "grounding-dino", "mm-grounding-dino"

# The one value that our detector computes, for each setting that could change the outputs unnoticed.
_FIXED_IN_TRANSFORMERS = {
    "activation_function": "relu",
    "position_embedding_type": "sine",
    "positional_embedding_temperature": 20,
    "encoder_n_points": SAMPLING_POINTS,
    "decoder_n_points": SAMPLING_POINTS,
    "two_stage": True,
    "layer_norm_eps": 1e-5,
    "backbone_config.model_type": "swin",
    "backbone_config.hidden_act": "gelu",
    "backbone_config.layer_norm_eps": 1e-5,
    "text_config.model_type": "bert",
}
_FIXED_IN_MMDET = {
    "positional_encoding.temperature": 20,
    "positional_encoding.offset": 0,
    "positional_encoding.normalize": True,
    "encoder.layer_cfg.self_attn_cfg.num_points": SAMPLING_POINTS,
    "decoder.layer_cfg.cross_attn_cfg.num_points": SAMPLING_POINTS,
    "language_model.use_sub_sentence_represent": True,
    "language_model.num_layers_of_embedded": 1,
    "backbone.qk_scale": None,
    "neck.act_cfg": None,
    "neck.norm_cfg.num_groups": 32,
}
# Their key, and ours. Depths are here so that a file which has lost a whole layer does not pass as smaller.
_COPIED_FROM_TRANSFORMERS = {
    "encoder_layers": "encoder.num_layers",
    "decoder_layers": "decoder.num_layers",
    "backbone_config.depths": "backbone.depths",
    "max_text_len": "language_model.max_tokens",
}
_COPIED_FROM_MMDET = {
    **{key: key for key in ("encoder.num_layers", "decoder.num_layers", "backbone.depths")},
    **{f"data_preprocessor.{key}": f"data_preprocessor.{key}" for key in ("mean", "std", "bgr_to_rgb")},
    "language_model.max_tokens": "language_model.max_tokens",
    "test_cfg.max_per_img": "max_per_img",
}


@dataclass
class Statements:
    model: dict[str, Any] = field(default_factory=dict)  # dotted keys under our config's `model`
    text_encoder: str | None = None
    image_scale: tuple[int, int] | None = None  # the short side, and the limit on the long one
    shared_heads: bool | None = None  # whether the decoder's layers have one head between them


def from_transformers(folder: Path) -> Statements:
    config = _flatten(read_json(folder / "config.json"))
    if (kind := config.get("model_type")) not in (ORIGINAL_TYPE, MM_TYPE):
        raise UserError(f"{folder}: holds a model of type {kind!r}, not a Grounding DINO.")
    _require_fixed(config, _FIXED_IN_TRANSFORMERS, folder)
    is_mm = kind == MM_TYPE
    stated = Statements(
        {ours: config[theirs] for theirs, ours in _COPIED_FROM_TRANSFORMERS.items() if theirs in config}
        | {"bbox_head.log_scale": "auto" if is_mm else None, "bbox_head.bias": is_mm},
        shared_heads=any(config.get(f"decoder_{part}_embed_share", not is_mm) for part in ("bbox", "cls")),
    )
    if any((folder / name).is_file() for name in ("tokenizer.json", "vocab.txt")):
        stated.text_encoder = str(folder)
    else:
        stated.text_encoder = config.get("text_config._name_or_path")

    images: dict[str, Any] = {}
    if (path := folder / "preprocessor_config.json").is_file():
        images = _flatten(read_json(path))
    if (path := folder / "processor_config.json").is_file():  # where transformers 5 keeps it
        images |= _flatten(read_json(path).get("image_processor", {}))
    if images.get("size.shortest_edge") and images.get("size.longest_edge"):
        stated.image_scale = images["size.shortest_edge"], images["size.longest_edge"]
    for name in ("mean", "std"):
        if isinstance(shares := images.get(f"image_{name}"), list):
            stated.model[f"data_preprocessor.{name}"] = [round(255 * share, 4) for share in shares]
    return stated


def from_mmdet(checkpoint: Mapping[str, Any], source: str) -> Statements:
    """mmengine's Runner saves its config as Python text. That is parsed here, and never run."""
    try:
        assignments = [node for node in ast.parse(checkpoint["meta"]["cfg"]).body if type(node) is ast.Assign]
    except KeyError, TypeError, SyntaxError, ValueError:
        return Statements()
    model = {ast.unparse(node.targets[0]): _literal(node.value) for node in assignments}.get("model")
    if not isinstance(model, dict):
        return Statements()
    config = _flatten(model)
    _require_fixed(config, _FIXED_IN_MMDET, source)
    options = {ours: config[theirs] for theirs, ours in _COPIED_FROM_MMDET.items() if theirs in config}
    if "bbox_head.type" in config:
        log_scale = config.get("bbox_head.contrastive_cfg.log_scale")
        options["bbox_head.log_scale"] = None if log_scale == "none" else log_scale
        options["bbox_head.bias"] = config.get("bbox_head.contrastive_cfg.bias", False)
    return Statements(options, config.get("language_model.name"))


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{path}: cannot be read ({error})") from None
    if not isinstance(content, dict):
        raise UserError(f"{path}: holds no JSON object")
    return content


def _literal(node: ast.expr) -> Any:
    """The value of plain data and `dict(...)`. Anything else is None."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        return {argument.arg: _literal(argument.value) for argument in node.keywords}
    try:
        return ast.literal_eval(node)
    except ValueError, TypeError:
        return None


def _flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        flat[f"{prefix}{key}"] = value
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
    return flat


def _require_fixed(config: Mapping[str, Any], fixed: Mapping[str, Any], source: object) -> None:
    for key, value in fixed.items():
        if config.get(key, value) != value:
            raise UserError(f"{source}: its config has {key}={config[key]!r}; only {value!r} is supported.")
