"""Lines and values as annotation files give them. A bad value raises ValueError with the cause."""

import math
import reprlib
import unicodedata
from pathlib import Path
from typing import Any

from image_mask.data.records import Corners, Problem


def numbered_lines(path: Path, faults: list[Problem]) -> list[tuple[str, str]]:
    """A text file's lines that are not blank, each after its record: `line 1` and so on."""
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeDecodeError) as error:
        faults.append(Problem(path, "", f"cannot be read as UTF-8 text ({error})"))
        return []
    return [(f"line {n}", line) for n, line in enumerate(map(str.strip, lines), start=1) if line]


def number(value: Any, field: str) -> float:
    if value is None:
        raise ValueError(f"{field} is missing")
    try:
        result = float(value)
    except TypeError, ValueError, OverflowError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{field} is {reprlib.repr(value)}, not a number")
    return result


def numbers(values: list[Any], field: str) -> list[float]:
    return [number(value, field) for value in values]


def four_numbers(bbox: Any, form: str) -> Corners:
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise ValueError(f"bbox is {reprlib.repr(bbox)}, not {form}")
    first, second, third, fourth = numbers(bbox, "a value of bbox")
    return first, second, third, fourth


def whole_number(value: Any, field: str) -> int:
    result = number(value, field)
    if not result.is_integer():
        raise ValueError(f"{field} is {reprlib.repr(value)}, not a whole number")
    return int(result)


def enclosing(corners: Corners, rotation: Any) -> Corners:
    """The box around one that CVAT gives unturned, with its `rotation` about the centre in degrees."""
    if not rotation or not (angle := math.radians(number(rotation, "rotation"))):
        return corners
    x1, y1, x2, y2 = corners
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    width, height = (x2 - x1) * cos + (y2 - y1) * sin, (x2 - x1) * sin + (y2 - y1) * cos
    return (x1 + x2 - width) / 2, (y1 + y2 - height) / 2, (x1 + x2 + width) / 2, (y1 + y2 + height) / 2


def flag(value: Any, field: str) -> bool:
    word = str(value).strip().lower()
    if word in ("1", "1.0", "true", "yes"):
        return True
    if word in ("0", "0.0", "false", "no", "none", "", "unspecified"):
        return False
    raise ValueError(f"{field} is {reprlib.repr(value)}, not 0 or 1")


def text(value: Any, field: str) -> str:
    if not isinstance(value, str | int) or not (word := str(value).strip()):
        raise ValueError(
            f"{field} is missing" if not value else f"{field} is {reprlib.repr(value)}, not text"
        )
    return word


def class_name(value: Any, field: str) -> str:
    """Names that look alike must be equal, though macOS splits accents off and pasting brings odd spaces."""
    return unicodedata.normalize("NFC", text(value, field)).replace("\xa0", " ")


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """None where a labelling tool has left the size out, or has written 0 for it."""
    if not width or not height:
        return None
    size = number(width, "width"), number(height, "height")
    return size if min(size) > 0 else None
