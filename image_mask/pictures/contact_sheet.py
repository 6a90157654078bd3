"""One picture of a data folder: some images of each split, with their boxes as training sees them."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from image_mask.data.loading import read_reduced
from image_mask.data.records import DataFolder, Sample
from image_mask.data.subsets import draw_subset, shuffled
from image_mask.pictures.boxes import SMALLEST_SIDE, draw_boxes, label_font

COLUMNS = 4
MOST_TILES = 24
GAP = 6
CAPTION_HEIGHT = 20
CAPTION_LETTERS = 52


def contact_sheet(folder: DataFolder) -> Image.Image:
    """`folder` must have at least one image."""
    share = MOST_TILES // len(folder.splits)
    tiles = [
        (" ".join(f"{split}: {sample.path.name}".split()), _tile(sample, folder.classes))
        for split, samples in folder.splits.items()
        for sample in _varied(samples, folder.classes, share)
    ]
    rows = [tiles[start : start + COLUMNS] for start in range(0, len(tiles), COLUMNS)]
    heights = [CAPTION_HEIGHT + max(tile.height for _, tile in row) + GAP for row in rows]
    sheet = Image.new("RGB", (GAP + len(rows[0]) * (SMALLEST_SIDE + GAP), sum(heights)), (32, 32, 32))
    pen = ImageDraw.Draw(sheet)
    for row, top in zip(rows, itertools.accumulate(heights, initial=0), strict=False):
        for column, (caption, tile) in enumerate(row):
            left = GAP + column * (SMALLEST_SIDE + GAP)
            shown = caption if len(caption) <= CAPTION_LETTERS else caption[:CAPTION_LETTERS] + "…"
            pen.text((left, top + 3), shown, fill="white", font=label_font(13))
            sheet.paste(tile, (left, top + CAPTION_HEIGHT))
    return sheet


def _varied(samples: list[Sample], classes: Sequence[str], count: int) -> list[Sample]:
    """Images that show every class come first."""
    order = dict.fromkeys(draw_subset(samples, classes, shots=1).indices + shuffled(samples, seed=0))
    return [samples[index] for index in itertools.islice(order, count)]


def _tile(sample: Sample, classes: Sequence[str]) -> Image.Image:
    photo, (width, height) = read_reduced(sample.path, at_least=SMALLEST_SIDE)
    longest = max(width, height)
    size = math.ceil(width * SMALLEST_SIDE / longest), math.ceil(height * SMALLEST_SIDE / longest)
    small = np.asarray(Image.fromarray(photo).resize(size))
    names = [*classes, *(f"{name} (ignored)" for name in classes)]
    labels = sample.labels + len(classes) * sample.ignore
    return draw_boxes(small, sample.boxes * (SMALLEST_SIDE / longest), None, labels, names)
