"""Recognises what a MODEL argument names, and reads it."""

from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from image_mask.engine.checkpoints import MODEL_FILE, read_checkpoint, stored_config
from image_mask.errors import UserError
from image_mask.formats import VERSION_KEY
from image_mask.weights import hub
from image_mask.weights.conversion import State
from image_mask.weights.foreign import adopt
from image_mask.weights.statements import Statements, from_mmdet, from_transformers, read_json
from image_mask.weights.stored import StoredModel
from image_mask.weights.yolo_world import STEM, adopt_yolo_world

_WRAPPERS = ("state_dict", "model", "model_state_dict", "module")
_SHARD_INDEX = "model.safetensors.index.json"
_IN_A_FOLDER = (MODEL_FILE, "model.safetensors", _SHARD_INDEX, "pytorch_model.bin")


def open_model(source: str | Path) -> StoredModel:
    """Read a model without building it. Runs no code from the file.

    `source` is a `model.pth` or its work directory; or a Grounding DINO as a short name, a hub id,
    transformers' folder or safetensors file, or mmdet's or IDEA's `.pth`; or a YOLO-World as a short name
    or its authors' `.pth`.
    """
    name, path = str(source), Path(source).expanduser()
    if not path.exists():
        path = (
            hub.fetch_file(*hub.SINGLE_FILES[name])
            if name in hub.SINGLE_FILES
            else hub.fetch(hub.hub_id(name))
        )
    if path.is_dir():
        found = [path / each for each in _IN_A_FOLDER if (path / each).is_file()]
        if not found:
            raise UserError(f"{name}: holds none of {', '.join(_IN_A_FOLDER)}.")
        path = found[0]

    checkpoint = _read(path)
    if VERSION_KEY in checkpoint or isinstance(checkpoint.get("config"), dict):
        config = stored_config(checkpoint, name)
        classes, thresholds = checkpoint.get("classes"), checkpoint.get("thresholds")
        return StoredModel(config, checkpoint["state_dict"], classes, thresholds, name)
    tensors = _unwrap(checkpoint, name)
    if STEM in tensors:
        return adopt_yolo_world(tensors, name)
    if not any(key.startswith("model.") for key in tensors):
        return adopt(tensors, from_mmdet(checkpoint, name), name)
    has_config = path.with_name("config.json").is_file()
    return adopt(tensors, from_transformers(path.parent) if has_config else Statements(), name)


def _read(path: Path) -> dict[str, Any]:
    if path.name == _SHARD_INDEX:
        shards = sorted(set(read_json(path).get("weight_map", {}).values()))
        parts = [read_safetensors(path.with_name(Path(shard).name)) for shard in shards]
        return {"state_dict": {key: tensor for part in parts for key, tensor in part.items()}}
    return {"state_dict": read_safetensors(path)} if path.suffix == ".safetensors" else read_checkpoint(path)


def read_safetensors(path: Path) -> State:
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the weights in {path}: {error}") from None


def innermost(content: dict[str, Any]) -> dict[str, Any]:
    """The weights' own dict, inside whatever a trainer has wrapped around it."""
    inner = [content[key] for key in _WRAPPERS if isinstance(content.get(key), dict)]
    return innermost(inner[0]) if inner else content


def _unwrap(checkpoint: dict[str, Any], source: str) -> State:
    content = innermost(checkpoint)
    if not any(isinstance(value, Tensor) for value in content.values()):
        raise UserError(f"{source}: holds no weights under {', '.join(_WRAPPERS)} or at its top level.")
    if others := [key for key, value in content.items() if not isinstance(value, Tensor)]:
        raise UserError(f"{source}: has {others[0]} among its weights, which is no tensor.")
    return {str(key).removeprefix("module."): tensor for key, tensor in content.items()}
