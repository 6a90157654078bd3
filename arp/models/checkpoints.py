"""Finds and opens the published checkpoints. None of their code is run."""

import io
import math
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, _weights_only_unpickler

from image_mask.engine.checkpoints import read_checkpoint
from image_mask.errors import UserError
from image_mask.formats import WEIGHTS
from image_mask.weights import hub
from image_mask.weights.opening import innermost, read_safetensors

State = dict[str, Tensor]


def fetch(published: str) -> Path:
    """A URL's file or a hub repository's folder of safetensors, from the cache if it is there."""
    if "://" not in published:
        return hub.fetch(published, needed=["*.safetensors"], optional=[])
    path = Path(torch.hub.get_dir(), "checkpoints", published.rpartition("/")[2])
    if not path.exists():
        with hub.downloading(published):
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(published, str(path))
    return path


def read_tensors(path: Path) -> State:
    """The weights in a PyTorch or TorchScript file, a safetensors file, or a folder of those."""
    if path.is_dir() or path.suffix == ".safetensors":
        shards = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        if not shards:
            raise UserError(f"{path}: holds no .safetensors file. Give the checkpoint's own path.")
        return {name: tensor for shard in shards for name, tensor in read_safetensors(shard).items()}
    content = _read_archive(path) if zipfile.is_zipfile(path) else read_checkpoint(path)
    if isinstance(content, dict):
        content = innermost(WEIGHTS.accept(content, path))
    return {name.removeprefix("module.").removeprefix("vlm."): tensor for name, tensor in _tensors(content)}


class Inert:
    """Stands in for every class that a file names: Lightning's callbacks, or TorchScript's modules."""

    state: Any = None

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _read_archive(path: Path) -> Any:
    """`torch.load(weights_only=True)` refuses a TorchScript file, though its pickle has the same form."""
    unpickler: Any = _weights_only_unpickler
    try:
        archive = torch._C.PyTorchFileReader(str(path))
        named = unpickler.get_globals_in_pkl(io.BytesIO(archive.get_record("data.pkl")))
        stand_ins: list[Any] = [(Inert, name) for name in named - unpickler._get_allowed_globals().keys()]
        with torch.serialization.safe_globals(stand_ins):
            return torch.serialization._load(archive, "cpu", unpickler)
    except pickle.UnpicklingError:
        raise UserError(f"{path}: not opened, as it holds more than weights and could run code.") from None
    except OSError, RuntimeError, EOFError, LookupError, ValueError, TypeError, AttributeError:
        raise UserError(f"{path}: is cut short, damaged or no PyTorch checkpoint") from None


def _tensors(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    members = content.state if isinstance(content, Inert) else content
    for name, value in members.items() if isinstance(members, dict) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{name}", value
        elif isinstance(value, Inert):
            yield from _tensors(value, f"{prefix}{name}.")


def without(state: State, *prefixes: str) -> State:
    return {name: tensor for name, tensor in state.items() if not name.startswith(prefixes)}


def resize_positions(state: State, name: str, wanted: Tensor) -> None:
    """Fits a ViT's positions (..., 1 + patches, C) to another input size, keeping the class token's."""
    given = state.get(name)
    if given is None or given.dim() != wanted.dim() or given.shape[-1] != wanted.shape[-1]:
        return
    old, new = (math.isqrt(each.shape[-2] - 1) for each in (given, wanted))
    if old != new and given.numel() == (old**2 + 1) * given.shape[-1]:
        rows = given.reshape(-1, given.shape[-1]).float()
        grid = F.interpolate(rows[1:].T.reshape(1, -1, old, old), (new, new), mode="bicubic")
        state[name] = torch.cat([rows[:1], grid.flatten(2)[0].T]).view_as(wanted)
