"""A benchmark is a list of photos, each with questions."""

import reprlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from image_mask.data.formats.fields import number
from image_mask.data.geometry import Box

SPLITS = ("attribute", "relation", "priority")


@dataclass(frozen=True)
class Question:
    """In one of `SPLITS`, two phrases with a box each. In a pointing game, one box and its mentions."""

    task: str
    phrases: tuple[str, ...]
    boxes: tuple[Box, ...]  # in the image's pixels
    terms: tuple[str, ...] = ()  # what sets each phrase apart: its attribute, its relation or its subject

    def __post_init__(self) -> None:
        for box in self.boxes:
            if box[2] <= box[0] or box[3] <= box[1]:
                raise ValueError(f"the box {list(box)} has no area; boxes are [x1, y1, x2, y2]")


@dataclass
class Photo:
    name: str  # the file's name, or its path in the image folder
    size: tuple[float, float] | None = None  # width and height, where the annotations state them
    questions: list[Question] = field(default_factory=list)
    path: Path = Path()
    fault: str = ""  # why it cannot be scored

    @property
    def phrases(self) -> list[str]:
        """Each once, in the order of the questions."""
        return list(dict.fromkeys(phrase for question in self.questions for phrase in question.phrases))


def words_of(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{reprlib.repr(value)} is not text")
    return " ".join(value.lower().split())


def clean(phrase: Any) -> str:
    if not (words := words_of(phrase)):
        raise ValueError("a phrase is empty")
    return words


def corners(record: dict[str, Any], width: str = "w", height: str = "h") -> Box:
    x, y, w, h = (number(record.get(key), key) for key in ("x", "y", width, height))
    return x, y, x + w, y + h
