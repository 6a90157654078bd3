"""What was found in one image, and its forms for other tools."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from image_mask.errors import UserError
from image_mask.prediction.extras import import_extra
from image_mask.prediction.inputs import Size, Source, read_pixels

PIXEL_DIGITS, SCORE_DIGITS = 2, 5


@dataclass(frozen=True, eq=False)
class Detections:
    """N detections, the best first."""

    boxes: np.ndarray  # (N, 4) float32: xyxy in the pixels of the upright image
    scores: np.ndarray  # (N,) float32
    class_ids: np.ndarray  # (N,) int64: places in `classes`
    classes: tuple[str, ...] = field(repr=False)  # what was asked for
    size: Size  # the upright image's width and height
    path: Path | None = None  # None for a PIL image or an array

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.class_ids]

    def to_records(self) -> list[dict[str, Any]]:
        """`{"image", "label", "score", "box"}` for each detection, ready for `json.dump`."""
        image = None if self.path is None else str(self.path)
        return [
            dict(image=image, label=label, score=score, box=box)
            for label, score, box in self._rounded_rows(self.boxes)
        ]

    def to_coco(self, image_id: int | str, category_ids: Mapping[str, int] | None = None) -> list[dict]:
        """COCO results. `category_ids` has each name's id; by default `classes` count from 1."""
        if category_ids is None:
            category_ids = {name: number for number, name in enumerate(self.classes, 1)}
        if unknown := set(self.labels).difference(category_ids):
            raise UserError(f"category_ids has no id for {min(unknown)!r}.")
        xywh = np.hstack([self.boxes[:, :2], self.boxes[:, 2:] - self.boxes[:, :2]])
        return [
            dict(image_id=image_id, category_id=category_ids[label], bbox=box, score=score)
            for label, score, box in self._rounded_rows(xywh)
        ]

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, with the names under `data["class_name"]`."""
        return import_extra("supervision", "supervision").Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores.copy(),
            class_id=self.class_ids.copy(),
            data={"class_name": np.array(self.labels, dtype=str)},
        )

    def annotate(self, image: Source | None = None) -> Image.Image:
        """The image with its boxes drawn. Pass `image` again unless it was a file: no pixels are kept."""
        from image_mask.pictures.boxes import draw_boxes  # matplotlib is slow to import

        source = self.path if image is None else image
        if source is None:
            raise UserError("These detections came from no file. Pass the image: annotate(image).")
        rgb, size = read_pixels(source)
        if size != self.size:
            raise UserError(f"These detections belong to an image of size {self.size}, not {size}.")
        return draw_boxes(rgb, self.boxes, self.scores, self.class_ids, self.classes)

    def _rounded_rows(self, boxes: np.ndarray) -> list[tuple[str, float, list[float]]]:
        scores, boxes = self.scores.astype(float).round(SCORE_DIGITS), boxes.astype(float).round(PIXEL_DIGITS)
        return list(zip(self.labels, scores.tolist(), boxes.tolist(), strict=True))
