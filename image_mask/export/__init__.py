"""Writes a model for other libraries, with one module for each format."""

import os
from pathlib import Path

from image_mask.errors import UserError


def require_absent(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise UserError(f"{path}: exists already. Remove it, or choose another --out.")
