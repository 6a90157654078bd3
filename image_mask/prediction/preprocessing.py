"""A model's test pipeline, run on one image of any kind."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import mmcv
from mmdet.registry import TRANSFORMS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from torch import Tensor

from image_mask.errors import UserError
from image_mask.prediction.inputs import Size, Source, path_of, read_pixels

LOADING_STEPS = ("LoadPhoto", "LoadImageFromFile", "LoadAnnotations")
# What mmdet's two resizing steps add to a side before they drop its fraction.
ROUNDING = {"Resize": 0.5, "FixScaleResize": 0.0}


class Prepared(NamedTuple):
    pixels: Tensor  # (3, H, W), BGR
    sample: DetDataSample
    path: Path | None


@dataclass(frozen=True)
class ResizeRule:
    """The largest size of the image's proportions that fits `long_side` x `short_side`."""

    long_side: int
    short_side: int
    rounding: float
    interpolation: str

    def size_for(self, size: Size) -> Size:
        factor = min(self.long_side / max(size), self.short_side / min(size))
        # mmdet lets a very thin image's short side fall to 0.
        width, height = (max(1, int(side * factor + self.rounding)) for side in size)
        return width, height


def _resize_rule(step: dict[str, Any]) -> ResizeRule | None:
    scale = step.get("scale")
    if step["type"] not in ROUNDING or not step.get("keep_ratio") or not isinstance(scale, tuple | list):
        return None
    if step.get("backend", "cv2") != "cv2":
        return None
    return ResizeRule(max(scale), min(scale), ROUNDING[step["type"]], step.get("interpolation", "bilinear"))


class Preprocessing:
    """Follows `config.test_dataloader.dataset.pipeline`.

    A leading resize that keeps proportions is done here, as `resize`. It knows the photo's full size, so a
    JPEG that was decoded at a fraction of that need not be enlarged first.
    """

    def __init__(self, config: Config) -> None:
        dataset = config.get("test_dataloader") or {}
        while "dataset" in dataset:
            dataset = dataset["dataset"]
        pipeline = dataset.get("pipeline") or []
        steps = [step for step in pipeline if step["type"] not in LOADING_STEPS]
        if not steps:
            raise UserError(
                "The model's config has no test_dataloader.dataset.pipeline to prepare images by."
            )
        self.resize = _resize_rule(steps[0])
        self.at_least = pipeline[0].get("at_least") if self.resize else None
        with DefaultScope.overwrite_default_scope("mmdet"):
            self.later_steps = Compose([TRANSFORMS.build(step) for step in steps[bool(self.resize) :]])

    def __call__(self, image: Source) -> Prepared:
        rgb, (width, height) = read_pixels(image, self.at_least)
        if self.resize:
            size = self.resize.size_for((width, height))
            rgb = mmcv.imresize(rgb, size, interpolation=self.resize.interpolation, backend="cv2")
        packed = self.later_steps(
            dict(
                # A view, so that PackDetInputs copies it with numpy. With torch, each reading thread would
                # start an OpenMP team of its own, and that slows the model's.
                img=rgb[..., ::-1],
                img_shape=rgb.shape[:2],
                ori_shape=(height, width),
                scale_factor=(rgb.shape[1] / width, rgb.shape[0] / height),
            )
        )
        packed["data_samples"].set_metainfo(dict(ori_shape=(height, width)))
        return Prepared(packed["inputs"], packed["data_samples"], path_of(image))
