"""Finds each photo's file, and checks it against its annotations."""

import os
from collections import defaultdict
from pathlib import Path

from arp.benchmark.records import Photo
from image_mask.data.geometry import area, shared_area
from image_mask.data.loading import ImageError, inspect_image
from image_mask.data.records import Problem, first_few
from image_mask.errors import UserError

# Visual Genome has boxes that leave their image, but not in many images. Shrunken images do.
OVERSHOOT, SHARE_OVERSHOT = 0.1, 0.2


def locate(photos: list[Photo], folder: Path, enough: int | None = None) -> None:
    """Sets each photo's `path` and `size`, or else its `fault`. Images may lie in any subfolder.

    Once `enough` have been found, the rest are not looked at.
    """
    if not folder.is_dir():
        raise UserError(f"{folder}: no such image folder")
    parents: dict[str, dict[Path, None]] = defaultdict(dict)  # by the file's name; ordered sets
    for parent, _, names in os.walk(folder, followlinks=True):
        place = Path(parent)
        for name in names:
            parents[name][place] = None
    unsized = [photo for photo in photos if photo.size is None]
    usable = 0
    for photo in photos:
        if usable == enough:
            photo.fault = "not needed"
        elif not photo.fault:
            photo.fault = _inspect(photo, _candidates(folder / photo.name, parents))
            usable += not photo.fault
    found = [photo for photo in unsized if not photo.fault]
    if len(overshot := [photo for photo in found if _is_overshot(photo)]) > SHARE_OVERSHOT * len(found):
        raise UserError(
            f"{folder}: boxes reach far past the edge of {len(overshot)} of {len(found)} images, such as "
            f"{overshot[0].name}. The images must have the size at which they were annotated."
        )


def require_usable(photos: list[Photo], folder: Path, allow_missing: bool, remedy: str) -> None:
    problems = [Problem(Path(photo.name), "", photo.fault) for photo in photos if photo.fault]
    others = len(photos) - len(problems)
    if problems and not (allow_missing and others):
        raise UserError(
            f"{folder}: {len(problems)} of {len(photos)} images are missing or cannot be used:"
            + first_few(problems)
            + f"\n{remedy} the other {others}." * bool(others)
        )


def _candidates(stated: Path, parents: dict[str, dict[Path, None]]) -> list[Path]:
    """The stated place is looked up first, as each of a thousand clips may have its own 0001.jpg."""
    if stated.parent in (places := parents[stated.name]):
        return [stated]
    # ReferIt keeps pictures of its regions under the photos' own names.
    return [place / stated.name for place in [each for each in places if each.name == "images"] or places]


def _inspect(photo: Photo, fitting: list[Path]) -> str:
    if len(fitting) != 1:
        return f"could be {fitting[0]} or {fitting[1]}" if fitting else "no such image file"
    try:
        width, height = size = inspect_image(fitting[0], "ending").upright_size
    except ImageError as error:
        return error.cause
    if photo.size is not None and photo.size != size:
        return f"is {width} x {height}, but its annotations say {photo.size[0]:g} x {photo.size[1]:g}"
    for question in photo.questions:
        for phrase, box in zip(question.phrases, question.boxes, strict=False):
            if not shared_area(box, (0, 0, *size)):
                return f"is {width} x {height}, and the box {list(box)} of {phrase!r} lies outside it"
    photo.path, photo.size = fitting[0].resolve(), size
    return ""


def _is_overshot(photo: Photo) -> bool:
    assert photo.size is not None
    margin = (0, 0, photo.size[0] * (1 + OVERSHOOT), photo.size[1] * (1 + OVERSHOOT))
    boxes = (box for question in photo.questions for box in question.boxes)
    return any(shared_area(box, margin) < (1 - OVERSHOOT / 10) * area(box) for box in boxes)
