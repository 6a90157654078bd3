"""Imports of packages that only an extra installs."""

import importlib
from typing import Any

from image_mask.errors import UserError


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f'Cannot import {module} ({error}). In the project\'s folder, run: pip install ".[{extra}]"'
        ) from None
