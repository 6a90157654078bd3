"""The report's charts and overlays, each as a data URI."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from arp.benchmark.words import ATTRIBUTES
from arp.evaluation.journal import unpack_grid
from arp.evaluation.statistics import Estimate
from arp.grounding.overlay import overlay
from image_mask.data.loading import ImageError, read_image

CATEGORIES = [*(f"attribute_{kind}" for kind in ATTRIBUTES), "relation_action", "relation_spatial"]
PICTURE_SIDE = 400
OWN, OTHER, FOUND = "#00e676", "#ff5252", "#ffffff"


def _uri(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _chart(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return _uri("svg+xml", content)


def category_chart(runs: Sequence[tuple[str, dict[str, Estimate]]]) -> str | None:
    """The paper's figure 5."""
    if not (runs := [run for run in runs if run[1].keys() & set(CATEGORIES)]):
        return None
    figure = Figure((9, 3.6), layout="constrained")
    axes, width, bars = figure.subplots(), 0.8 / len(runs), []
    for index, (_, figures) in enumerate(runs):
        places = np.array([at for at, name in enumerate(CATEGORIES) if name in figures])
        value, low, high, _ = np.array([figures[CATEGORIES[at]] for at in places]).T
        errors: Any = dict(yerr=np.abs([value - low, high - value]), error_kw=dict(linewidth=0.6))
        bars.append(axes.bar(places - 0.4 + (index + 0.5) * width, value, width, **errors))
    axes.axhline(50, color="gray", linestyle="--", linewidth=1)
    axes.set_xticks(range(len(CATEGORIES)), [name.replace("_", "\n") for name in CATEGORIES])
    axes.set(ylim=(0, 100), ylabel="phrases right, %")
    legend = figure.legend(
        handles=bars, labels=[label for label, _ in runs], loc="outside upper center", ncols=3, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return _chart(figure)


def bias_chart(pairs: Sequence[Sequence[tuple[str, int]]]) -> str:
    """The paper's figure 6."""
    figure = Figure((6, 0.3 * len(pairs) + 0.2), layout="constrained")
    axes, longest = figure.subplots(), max(1, *(pair[0][1] for pair in pairs))
    for side, sign in enumerate((-1, 1)):
        axes.barh(range(len(pairs)), [sign * pair[side][1] for pair in pairs], 0.7)
        for row, (name, count) in enumerate(pair[side] for pair in pairs):
            style: Any = dict(ha="left" if side else "right", va="center", parse_math=False)
            axes.text(sign * (count + longest / 30), row, f"{name[:24]} {count}", **style)
    axes.set(xlim=(-2 * longest, 2 * longest), ylim=(len(pairs) - 0.5, -0.5))
    axes.set_axis_off()
    return _chart(figure)


def failure(answer: dict[str, Any], record: dict[str, Any]) -> list[str]:
    """A picture for each of a pair's phrases. None if the photo has since been moved."""
    try:
        photo = Image.fromarray(read_image(record["path"]))
    except ImageError:
        return []
    photo.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    zoom, uris = photo.width / record["size"][0], []
    for index, phrase in enumerate(answer["phrases"]):
        boxes = [(answer["boxes"][1 - index], OTHER), (answer["boxes"][index], OWN)]
        if "found" in answer:
            picture = photo.copy()
            boxes.append((answer["found"][index], FOUND))
        else:
            picture = Image.fromarray(overlay(np.asarray(photo), unpack_grid(record["grids"][phrase])))
        for box, colour in boxes:
            ImageDraw.Draw(picture).rectangle([side * zoom for side in box], outline=colour, width=3)
        picture.save(content := io.BytesIO(), "JPEG", quality=85)
        uris.append(_uri("jpeg", content))
    return uris
