"""Brings an image's listed boxes into the pixels of the upright image, and leaves out the unusable ones."""

import math
from collections.abc import Mapping

import numpy as np

from image_mask.data.loading import Header
from image_mask.data.records import Corners, ListedBox, ListedImage, Problem, Sample

# Rounding, and counting pixels from 1, put a box this far over the edge in good data.
EDGE_TOLERANCE = 2.0


def make_sample(
    image: ListedImage,
    header: Header,
    image_id: int | str,
    labels: Mapping[str, int],
    problems: list[Problem],
) -> Sample:
    width, height = header.upright_size
    kept = []
    for box in _in_upright_pixels(image, header, problems):
        x1, y1, x2, y2 = box.corners
        inside = (max(x1, 0), max(y1, 0), min(x2, width), min(y2, height))
        cause = _why_unusable(box.corners, inside)
        if cause is None:
            area = (
                box.area if box.area and box.area > 0 else (inside[2] - inside[0]) * (inside[3] - inside[1])
            )
            kept.append((inside, labels[box.name], area, box.crowd, box.crowd or box.difficult))
        if cause or max(-x1, -y1, x2 - width, y2 - height) > EDGE_TOLERANCE:
            verdict = (
                f"{cause}; left out" if cause else f"reaches outside the {width}x{height} image; clipped"
            )
            where = f"the '{box.name}' box ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) in {image.path.name}"
            problems.append(Problem(image.source, box.record, f"{where} {verdict}"))
    corners, indices, areas, crowd, ignore = zip(*kept, strict=True) if kept else ((),) * 5
    return Sample(
        path=image.path,
        image_id=image_id,
        width=width,
        height=height,
        boxes=np.array(corners, dtype=np.float32).reshape(-1, 4),
        labels=np.array(indices, dtype=np.int64),
        areas=np.array(areas, dtype=np.float64),
        crowd=np.array(crowd, dtype=bool),
        ignore=np.array(ignore, dtype=bool),
    )


def _why_unusable(corners: Corners, inside: Corners) -> str | None:
    x1, y1, x2, y2 = corners
    if x2 < x1 or y2 < y1:
        return "is inverted"
    if min(x2 - x1, y2 - y1) < 0.01:  # less could round to nothing in float32
        return "has zero size"
    if min(x1, y1) >= 0 and max(x1, y1, x2 - x1, y2 - y1) <= 1:
        return "seems to be in fractions of the image, not in pixels"
    if min(inside[2] - inside[0], inside[3] - inside[1]) < 0.01:
        return "lies outside the image"
    return None


def _in_upright_pixels(image: ListedImage, header: Header, problems: list[Problem]) -> list[ListedBox]:
    """The size that the annotation states tells which pixels its boxes were drawn on."""
    width, height = header.upright_size
    if not image.boxes:
        return []

    def note(cause: str) -> None:
        problems.append(Problem(image.source, image.path.name, cause))

    if image.size is None or image.size == (width, height):
        if header.orientation != 1 and (image.size is None or header.stored_size == (width, height)):
            note(f"has EXIF orientation {header.orientation}; its boxes are taken to be on the upright image")
        return [_scaled(box, width, height) for box in image.boxes] if image.in_fractions else image.boxes
    if image.size == header.stored_size:
        note(f"was labelled without its EXIF orientation {header.orientation}; its boxes are turned upright")
        return [box._replace(corners=_turned(box.corners, header)) for box in image.boxes]

    disagreement = f"is {width}x{height}, but its annotation says {image.size[0]:g}x{image.size[1]:g}"
    x_scale, y_scale = width / image.size[0], height / image.size[1]
    fit_stated_size = all(
        box.corners[2] <= image.size[0] + EDGE_TOLERANCE and box.corners[3] <= image.size[1] + EDGE_TOLERANCE
        for box in image.boxes
    )
    if not (fit_stated_size and math.isclose(x_scale, y_scale, rel_tol=0.01)):
        note(f"{disagreement}; its boxes are taken as written, so check them")
        return image.boxes
    note(f"{disagreement}; its boxes are scaled to the image")
    return [_scaled(box, x_scale, y_scale) for box in image.boxes]


def _turned(corners: Corners, header: Header) -> Corners:
    """Follows EXIF orientations 5 to 8, which swap the axes and then mirror neither, one or both."""
    width, height = header.upright_size
    y1, x1, y2, x2 = corners
    if header.orientation in (6, 7):
        x1, x2 = width - x2, width - x1
    if header.orientation in (7, 8):
        y1, y2 = height - y2, height - y1
    return x1, y1, x2, y2


def _scaled(box: ListedBox, x_scale: float, y_scale: float) -> ListedBox:
    x1, y1, x2, y2 = box.corners
    corners = (x1 * x_scale, y1 * y_scale, x2 * x_scale, y2 * y_scale)
    area = box.area and box.area * x_scale * y_scale
    return ListedBox(box.record, box.name, corners, area, box.crowd, box.difficult)
