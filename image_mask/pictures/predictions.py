"""Boxes and names drawn on photos."""

import colorsys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import font_manager
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image, ImageDraw, ImageFont

from image_mask.data.loading import read_image
from image_mask.files import replacing

SHOWN_SCORE = 0.3
SMALLEST_SIDE = 480


def draw_boxes(
    photo: np.ndarray, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> Image.Image:
    """An RGB photo with xyxy `boxes`, the best on top. A small photo is enlarged, so that text fits."""
    picture = Image.fromarray(photo)
    zoom = max(1.0, SMALLEST_SIDE / max(picture.size))
    picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)))
    size = max(12, max(picture.size) // 70)
    font, pen = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), size), ImageDraw.Draw(picture)
    for index in np.argsort(scores):
        # Golden-ratio steps keep any number of hues apart.
        colour = tuple(round(255 * c) for c in colorsys.hsv_to_rgb(labels[index] * 0.618 % 1, 0.6, 1))
        left, top, right, bottom = (boxes[index] * zoom).tolist()
        pen.rectangle((left, top, right, bottom), outline=colour, width=max(2, size // 7))
        text = f"{names[labels[index]]} {scores[index]:.2f}"
        width, height = font.getlength(text) + 4, size * 1.25
        left, top = max(0, min(left, picture.width - width)), max(0, top - height)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left + 2, top), text, fill="black", font=font)
    return picture


class DrawPredictions(Hook):
    """Writes each scored image into `folder`, with the detections that score at least `SHOWN_SCORE`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        dataset = runner.test_dataloader.dataset
        for offset, sample in enumerate(outputs):
            # Numbered, as two folders of one split may use the same file name.
            number = (
                batch_idx * runner.test_dataloader.batch_size + offset
            ) * runner.world_size + runner.rank
            if number >= len(dataset):  # a repeat that evens out the ranks
                continue
            found = sample.pred_instances[sample.pred_instances.scores >= SHOWN_SCORE].cpu()
            shown = found.bboxes.float().numpy(), found.scores.float().numpy(), found.labels.numpy()
            picture = draw_boxes(read_image(sample.img_path), *shown, dataset.metainfo["classes"])
            with replacing(self.folder / f"{number:04}_{Path(sample.img_path).stem}.jpg") as partial:
                picture.save(partial, quality=90)
