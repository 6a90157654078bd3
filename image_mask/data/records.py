"""What the format readers hand over, and what a checked data folder is made of."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from image_mask.errors import UserError

Corners = tuple[float, float, float, float]

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
FAULTS_SHOWN = 5


def split_named_in(name: str) -> str | None:
    """The split that a file or folder name stands for: `val` for `instances_val2017`."""
    words = re.findall(r"[a-z]+", name.lower())
    return next((SPLIT_WORDS[word] for word in reversed(words) if word in SPLIT_WORDS), None)


def split_named_last(folders: Sequence[str]) -> str | None:
    return next(filter(None, map(split_named_in, reversed(folders))), None)


@dataclass(frozen=True, slots=True)
class Problem:
    """Something wrong in a file. `record` says where, and is empty if the whole file is meant."""

    file: Path
    record: str
    cause: str

    def __str__(self) -> str:
        line = ": ".join(part for part in (str(self.file), self.record, self.cause) if part)
        return " ".join(line.splitlines())


def first_few(problems: Sequence[Problem]) -> str:
    lines = [f"\n  {problem}" for problem in problems[:FAULTS_SHOWN]]
    if len(problems) > FAULTS_SHOWN:
        lines.append(f"\n  and {len(problems) - FAULTS_SHOWN} more")
    return "".join(lines)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def stop_on(faults: Sequence[Problem], what: str) -> None:
    """Raises if there are faults. `what` is a singular noun phrase, such as "broken record"."""
    if faults:
        raise UserError(f"{counted(len(faults), what)}:{first_few(faults)}")


class ListedBox(NamedTuple):
    """A box as its annotation file gives it, not yet compared with the image."""

    record: str
    name: str
    corners: Corners
    area: float | None = None
    crowd: bool = False
    difficult: bool = False


@dataclass(slots=True)
class ListedImage:
    """An image as the annotation file `source` describes it. `size` is (width, height), if stated."""

    path: Path
    source: Path
    size: tuple[float, float] | None
    boxes: list[ListedBox] = field(default_factory=list)
    image_id: int | str | None = None
    in_fractions: bool = False  # of the upright image's width and height, in place of pixels


@dataclass
class Listing:
    """A format reader's result, with no splits if the folder is not in that format.

    `category_ids` maps split, then class name, to the data's own id. `faults` stop a run; `problems` do not.
    """

    classes: list[str] = field(default_factory=list)
    splits: dict[str, list[ListedImage]] = field(default_factory=dict)
    category_ids: dict[str, dict[str, int | str]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    faults: list[Problem] = field(default_factory=list)


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One checked image with its N boxes, all in the pixels of the upright image."""

    path: Path
    image_id: int | str
    width: int
    height: int
    boxes: np.ndarray  # (N, 4) float32: x1, y1, x2, y2
    labels: np.ndarray  # (N,) int64: indices into DataFolder.classes
    areas: np.ndarray  # (N,) float64: COCO's `area` where given, else that of the box
    crowd: np.ndarray  # (N,) bool: the box covers a group of objects
    ignore: np.ndarray  # (N,) bool: crowd or difficult, so neither trained on nor scored

    @property
    def trained_labels(self) -> set[int]:
        return set(self.labels[~self.ignore].tolist())


def count_boxes(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, int]:
    """For each class, the number of boxes that are trained on or scored."""
    labels = np.concatenate([np.empty(0, np.int64), *(sample.labels[~sample.ignore] for sample in samples)])
    return dict(zip(classes, np.bincount(labels, minlength=len(classes)).tolist(), strict=True))


@dataclass(frozen=True)
class DataFolder:
    root: Path
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]
    problems: list[Problem]
    category_ids: dict[str, dict[str, int | str]]
    formats: tuple[str, ...] = ()

    def box_counts(self, split: str) -> dict[str, int]:
        return count_boxes(self.splits[split], self.classes)
