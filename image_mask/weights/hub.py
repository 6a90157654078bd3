"""Published models on the Hugging Face hub."""

import difflib
import re
from contextlib import suppress
from pathlib import Path

from huggingface_hub import snapshot_download

from image_mask.errors import UserError

_MM_TINY = "openmmlab-community/mm_grounding_dino_tiny_o365v1_goldg"
SHORT_NAMES = {
    "gdino-t": "IDEA-Research/grounding-dino-tiny",
    "gdino-b": "IDEA-Research/grounding-dino-base",
    "mm-gdino-t": f"{_MM_TINY}_v3det",
    "mm-gdino-t-goldg": _MM_TINY,
    "mm-gdino-t-grit": f"{_MM_TINY}_grit",
    "mm-gdino-t-v3det": f"{_MM_TINY}_v3det",
    "mm-gdino-t-grit-v3det": f"{_MM_TINY}_grit_v3det",
}
_FILES = ["*.json", "vocab.txt", "model*.safetensors"]
_FILE_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".onnx", ".py")


def hub_id(name: str) -> str:
    """The repository that `name`, which is no existing path, stands for."""
    if name in SHORT_NAMES:
        return SHORT_NAMES[name]
    # A mistyped path is not sent to the hub.
    is_path = name.endswith(_FILE_SUFFIXES) or Path(name).parent.is_dir()
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not is_path:
        return name
    close = difflib.get_close_matches(name, SHORT_NAMES, n=1)
    hint = f"Did you mean {close[0]}?" if close else f"Published models: {', '.join(SHORT_NAMES)}."
    raise UserError(f"{name}: no such checkpoint file, folder or published model.\n{hint}")


def fetch(repository: str) -> Path:
    """The folder of a repository's weights, config and processor. A cached one needs no network."""
    with suppress(OSError, ValueError):
        cached = Path(snapshot_download(repository, allow_patterns=_FILES, local_files_only=True))
        if all((cached / name).is_file() for name in ("config.json", "model.safetensors")):
            return cached
    try:
        return Path(snapshot_download(repository, allow_patterns=_FILES))
    except Exception as error:  # The hub's client raises its HTTP library's errors, and many others.
        raise UserError(
            f"{repository}: is no path here, and the Hugging Face hub did not give it "
            f"({type(error).__name__}).\nCheck the name and the network, or give the path of a copy."
        ) from None
