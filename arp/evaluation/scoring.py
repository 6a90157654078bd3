"""One question's answer, from heatmaps or from boxes."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from arp.benchmark.records import SPLITS, Question
from image_mask.data.geometry import Box, area, shared_area

Size = tuple[int, int]  # width, height


def mean_inside(heatmap: np.ndarray, box: Box, size: Size) -> float:
    """The paper's equation 1, on the model's own map, as the authors' code has it. At least one pixel."""
    limits = np.tile(heatmap.shape[::-1], 2)
    scaled = np.array(box, np.float32) / np.tile(size, 2).astype(np.float32) * limits.astype(np.float32)
    x1, y1, x2, y2 = scaled.astype(int).clip(0, limits - [1, 1, 0, 0])
    return float(heatmap[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)].mean(dtype=np.float64))


def iou(a: Box, b: Box) -> float:
    shared = shared_area(a, b)
    return shared / (area(a) + area(b) - shared)


def peak(heatmap: np.ndarray, size: Size) -> tuple[int, int]:
    """x and y of the first maximum, once the map has the image's size."""
    y, x = divmod(int(cv2.resize(heatmap, size).argmax()), size[0])
    return x, y


def answer_by_heatmaps(question: Question, heatmaps: np.ndarray, size: Size) -> dict[str, Any]:
    """`heatmaps` (phrases, S, S) are in the order of the question's phrases."""
    flat = sum(not heatmap.any() for heatmap in heatmaps)
    if question.task in SPLITS:
        values = [[mean_inside(heatmap, box, size) for box in question.boxes] for heatmap in heatmaps]
        return dict(_pair(values), flat=flat)
    point = peak(heatmaps.mean(0), size)
    return dict(right=flat < len(heatmaps) and _contains(question.boxes[0], point), point=point, flat=flat)


def answer_by_boxes(question: Question, found: Sequence[Box]) -> dict[str, Any]:
    """A pair goes by IoU. A detector points at the centre of its box for the first mention."""
    if question.task in SPLITS:
        return dict(_pair([[iou(own, box) for box in question.boxes] for own in found]), found=found)
    point = (found[0][0] + found[0][2]) / 2, (found[0][1] + found[0][3]) / 2
    return dict(right=_contains(question.boxes[0], point), point=point, found=found)


def _pair(values: list[list[float]]) -> dict[str, Any]:
    """Equation 2, from `values[phrase][box]`. It is strict, so a tie is wrong."""
    each = [values[0][0] > values[0][1], values[1][1] > values[1][0]]
    return dict(right=all(each), each=each, values=values, ties=sum(a == b for a, b in values))


def _contains(box: Box, point: tuple[float, float]) -> bool:
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]
