"""The paper's figure 5: a photo with its importance and its mask, for each level and method."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from mmdet.registry import MODELS
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope

from image_mask.compat.loading import weights_only
from image_mask.data.loading import read_image
from image_mask.engine.config import load_config
from image_mask.errors import UserError
from image_mask.files import replacing
from image_mask.masking.base import Masked
from image_mask.weights import open_model

PANEL_INCHES = 2.4
LONGEST_SIDE = 800


@dataclass
class Row:
    title: str
    strides: list[float]
    levels: list[Masked]


def masks_of(source: str, image: Path) -> Row:
    """The masks that a model, or a config's untrained prior, would put on `image` at the end of training."""
    init_default_scope("mmdet")
    stored = open_model(source) if source.endswith(".pth") else None
    cfg = stored.config if stored else load_config(source)
    if "masking" not in cfg.model:
        raise UserError(f"{source}: has no masking, so there is nothing to draw.")
    torch.manual_seed(0)
    model: Any = stored.build(masking=True) if stored else MODELS.build(cfg.model).eval()
    if not stored:
        with weights_only("The checkpoint in the backbone's init_cfg"):
            model.backbone.init_weights()
    steps = [step for step in cfg.test_dataloader.dataset.pipeline if step["type"] != "LoadAnnotations"]
    batch = model.data_preprocessor(pseudo_collate([Compose(steps)(dict(img_path=str(image)))]))
    sizes = [batch["data_samples"][0].img_shape]
    with torch.no_grad(), model.masking.applied(model.backbone, sizes, progress=1.0) as drawn:
        model.backbone(batch["inputs"])
    origin = Path(source).resolve().parent.name if stored else "untrained prior"
    return Row(
        f"{cfg.model.masking.method.type}\n{origin}", model.masking.strides, [each[0] for each in drawn]
    )


def draw_masks(sources: list[str], image: Path, out: Path) -> None:
    """Two rows of panels for each source: importance above, and what the mask leaves of the photo below."""
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".pdf", ".svg"):
        raise UserError(f"{out}: the figure's name must end in .png, .jpg, .pdf or .svg")
    if out.resolve() == image.resolve():
        raise UserError(f"{out}: is the image itself; choose another --out")
    photo = read_image(image)
    step = max(1, max(photo.shape) // LONGEST_SIDE)
    photo = photo[::step, ::step]
    rows = [masks_of(source, image) for source in sources]
    columns = 1 + max(len(row.levels) for row in rows)
    height = PANEL_INCHES * np.clip(photo.shape[0] / photo.shape[1], 0.3, 1.5) + 0.3
    figure = Figure((PANEL_INCHES * columns, height * 2 * len(rows)), dpi=110, layout="constrained")
    grid = figure.add_gridspec(2 * len(rows), columns)

    def panel(place: Any, title: str, overlay: np.ndarray | None = None, **style: Any) -> None:
        axes = figure.add_subplot(place)
        axes.set_axis_off()
        axes.set_title(title, fontsize=9, parse_math=False)
        extent = axes.imshow(photo).get_extent()
        if overlay is not None:
            axes.imshow(overlay, extent=extent, interpolation="nearest", **style)

    for index, row in enumerate(rows):
        top = 2 * index
        panel(grid[top : top + 2, 0], row.title)
        for column, (stride, level) in enumerate(zip(row.strides, row.levels, strict=True), start=1):
            importance, hidden = level.importance.numpy(), 1 - level.mask.numpy()
            panel(grid[top, column], f"importance, stride {stride:g}", importance, cmap="inferno", alpha=0.75)
            black = np.pad(hidden[..., None], ((0, 0), (0, 0), (3, 0)))  # RGBA
            panel(grid[top + 1, column], f"mask, {hidden.mean():.0%} hidden", black)
    with replacing(out) as partial:
        figure.savefig(partial)
