"""mmengine unpickles checkpoints without restriction, which runs any code in them."""

import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from image_mask.errors import UserError

# What mmengine's log history pickles as. No weight depends on it, so it is read as blanks.
HISTORY_GLOBALS = (
    "mmengine.logging.history_buffer.HistoryBuffer",
    "builtins.getattr",
    "numpy.ndarray",
    "numpy.dtype",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
)


class Blank:
    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


@contextmanager
def weights_only(source: object) -> Iterator[None]:
    """Within this, every `torch.load` reads tensors and plain data alone, whatever its caller asks for."""
    blanks: list[Any] = [(Blank, name) for name in HISTORY_GLOBALS]
    forced = mock.patch.dict(os.environ, TORCH_FORCE_WEIGHTS_ONLY_LOAD="1")
    try:
        with forced, torch.serialization.safe_globals(blanks):
            yield
    except pickle.UnpicklingError:
        raise UserError(
            f"{source}: not opened, as it is no checkpoint, or holds more than tensors and plain data "
            "and so could run code."
        ) from None
