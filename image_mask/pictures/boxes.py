"""Boxes and names drawn on a photo."""

import colorsys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

SMALLEST_SIDE = 480


@cache
def label_font(size: int) -> ImageFont.FreeTypeFont:
    # By its path, as matplotlib's font manager first scans all of the system's fonts.
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)


def draw_boxes(
    photo: np.ndarray, boxes: np.ndarray, scores: np.ndarray | None, labels: np.ndarray, names: Sequence[str]
) -> Image.Image:
    """An RGB photo with xyxy `boxes`, the best on top. A small photo is enlarged, so that text fits."""
    picture = Image.fromarray(photo)
    zoom = max(1.0, SMALLEST_SIDE / max(picture.size))
    picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)))
    size = max(12, max(picture.size) // 70)
    font, pen = label_font(size), ImageDraw.Draw(picture)
    order = np.arange(len(boxes)) if scores is None else np.argsort(scores)
    for index in order:
        pen.rectangle((boxes[index] * zoom).tolist(), outline=_colour(labels[index]), width=max(2, size // 7))
    # After all the outlines, so that none strikes a name through.
    for index in order:
        text = " ".join(names[labels[index]].split()) + ("" if scores is None else f" {scores[index]:.2f}")
        width, height = font.getlength(text) + 4, size * 1.25
        left, top = (boxes[index, :2] * zoom).tolist()
        left, top = max(0, min(left, picture.width - width)), max(0, top - height)
        pen.rectangle((left, top, left + width, top + height), fill=_colour(labels[index]))
        pen.text((left + 2, top), text, fill="black", font=font)
    return picture


def _colour(label: int) -> tuple[int, ...]:
    # Golden-ratio steps keep any number of hues apart.
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * 0.618 % 1, 0.6, 1))
