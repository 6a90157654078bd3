"""Boxes and names drawn on a photo."""

import colorsys
from collections.abc import Sequence

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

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
