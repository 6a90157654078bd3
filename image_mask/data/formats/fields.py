"""Values and file names as annotation files give them. A bad value raises ValueError with the cause."""

import math
import reprlib
from pathlib import Path
from typing import Any


def number(value: Any, field: str) -> float:
    if value is None:
        raise ValueError(f"{field} is missing")
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{field} is {reprlib.repr(value)}, not a number")
    return result


def flag(value: Any, field: str) -> bool:
    word = str(value).strip().lower()
    if word in ("1", "1.0", "true", "yes"):
        return True
    if word in ("0", "0.0", "false", "no", "none", "", "unspecified"):
        return False
    raise ValueError(f"{field} is {reprlib.repr(value)}, not 0 or 1")


def text(value: Any, field: str) -> str:
    if not isinstance(value, str | int) or not str(value).strip():
        raise ValueError(f"{field} is missing")
    return str(value).strip()


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None where a labelling tool has left the size out, or has written 0 for it."""
    if not width or not height:
        return None
    size = number(width, "width"), number(height, "height")
    return size if min(size) > 0 else None


def visible_entries(folder: Path) -> list[Path]:
    """A folder's files and folders, less hidden ones such as the `._photo.xml` that macOS leaves."""
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if path.is_dir()]
