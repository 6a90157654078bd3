"""`model.pth` and the resumable checkpoints: files that hold only tensors and plain data."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.logging import print_log
from torch import nn

from image_mask.compat.loading import weights_only
from image_mask.engine.config import nested_dicts
from image_mask.engine.fit import require_fit
from image_mask.errors import UserError
from image_mask.files import replacing
from image_mask.formats import WEIGHTS

MODEL_FILE = "model.pth"


def description(cfg: Config, classes: Sequence[str]) -> dict[str, Any]:
    """What makes a file of weights a model: all that is needed to build it and to name its labels."""
    return WEIGHTS.stamp(dict(config=cfg.to_dict(), classes=list(classes)))


def save_model(path: Path, model: nn.Module, **entries: Any) -> None:
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    # Through a Python file, so that a full disk is an OSError.
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(dict(entries, state_dict=weights), file)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A checkpoint with its weights under `state_dict`. Runs no code from the file."""
    if not Path(path).is_file():
        raise UserError(f"{path}: no such checkpoint file")
    try:
        with weights_only(path):
            checkpoint = torch.load(path, map_location="cpu")
    except OSError, RuntimeError, EOFError, LookupError, ValueError:
        raise UserError(f"{path}: is cut short, damaged or no PyTorch checkpoint") from None
    if not isinstance(checkpoint, dict):
        raise UserError(f"{path}: holds no weights")
    WEIGHTS.accept(checkpoint, path)
    return checkpoint if "state_dict" in checkpoint else {"state_dict": checkpoint}


def stored_config(checkpoint: dict[str, Any], path: str | Path) -> Config:
    if "config" not in checkpoint:
        raise UserError(f"{path}: holds weights but no config, so image-mask did not write it")
    for part in nested_dicts(checkpoint["config"]):
        # mmengine imports a dotted type, such as os.system, and calls it with the arguments beside it.
        names = [part[key] for key in ("type", "detector") if key in part]
        if part.get("_scope_", "mmdet") != "mmdet" or not all(str(name).isidentifier() for name in names):
            raise UserError(f"{path}: not opened, as its config names code outside mmdet's registries")
    return Config(checkpoint["config"], format_python_code=False)


def load_weights(
    model: nn.Module, weights: dict[str, Any], path: str | Path, new_classes: bool = False
) -> None:
    """Strict, except that masking may be on one side alone: it plays no part in prediction.

    With `new_classes`, a head's layers that differ in their number of outputs keep their own start.
    """
    own = model.state_dict()
    given = {name.removeprefix("module."): value for name, value in weights.items()}
    misfits = [
        name
        for name in own | given
        if name not in own or getattr(given.get(name), "shape", None) != own[name].shape
    ]
    resized = [
        name
        for name in misfits
        if new_classes and "head." in name and name in own and name in given
        if own[name].shape[1:] == given[name].shape[1:]
    ]
    excused = {name for name in misfits if name.startswith("masking.") or name in resized}
    given, own = ({name: each[name] for name in each if name not in excused} for each in (given, own))
    require_fit(given, own, f"{path}: does not fit this config's model.")
    if resized:
        print_log(f"Not loaded, as the number of classes differs: {', '.join(resized)}", "current")
    model.load_state_dict(given, strict=False)


def latest_checkpoint(work_dir: Path) -> Path | None:
    """By the number in its name: mmengine's `last_checkpoint` goes stale if the folder is moved."""
    steps = {
        int(found[1]): path
        for path in work_dir.glob("*.pth")
        if (found := re.fullmatch(r"(?:epoch|iter)_(\d+)\.pth", path.name))
    }
    return steps[max(steps)] if steps else None
