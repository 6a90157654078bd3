"""A stand-in for `mmcv._ext`, the compiled module that mmcv-lite leaves out and mmdet imports."""

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

NAME = "mmcv._ext"


class Extension(ModuleType):
    """Has every op, as mmcv checks on import. A call goes to `compat.ops`, or says which op is lacking."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("__"):
            raise AttributeError(name)

        def op(*args: Any, **kwargs: Any) -> Any:
            supplied = importlib.import_module("image_mask.compat.ops").SUPPLIED
            if name not in supplied:
                raise NotImplementedError(
                    f"This model calls mmcv's compiled op '{name}', which mmcv-lite lacks and image-mask "
                    "does not supply. Replace mmcv-lite with a full build of mmcv 2.1 to use it."
                )
            return supplied[name](*args, **kwargs)

        return op


def install() -> None:
    """Put the stand-in in place, unless a full mmcv is installed. Imports neither mmcv nor torch."""
    mmcv = importlib.util.find_spec("mmcv")
    assert mmcv is not None and mmcv.origin is not None, "mmcv-lite is a dependency of image-mask"
    if importlib.machinery.PathFinder.find_spec(NAME, [str(Path(mmcv.origin).parent)]) is None:
        extension = Extension(NAME)
        extension.__spec__ = importlib.machinery.ModuleSpec(NAME, None)
        sys.modules.setdefault(NAME, extension)
