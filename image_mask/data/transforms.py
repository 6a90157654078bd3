"""The first step of every pipeline."""

import cv2
import mmcv
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS

from image_mask.data.loading import read_reduced

# mmdet's resizing rounds the short side of a much thinner image down to no pixels, and fails.
MAX_ASPECT = 64


@TRANSFORMS.register_module()
class LoadPhoto(BaseTransform):
    """Replaces `LoadImageFromFile`: reads `img_path` and sets `img` (upright, BGR), `img_shape`, `ori_shape`.

    An image thinner than 1:64 is padded to that, at the right or the bottom, so that boxes keep their place.

    Args:
        at_least: Pixels of detail to keep on the long side. A larger JPEG is decoded at a fraction of its
            size, which is quicker and keeps the following `Resize` from aliasing. `img` has the photo's
            full size all the same.
    """

    def __init__(self, at_least: int | None = None) -> None:
        if at_least is not None and at_least < 1:
            raise ValueError(f"at_least must be a positive number of pixels, not {at_least}")
        self.at_least = at_least

    def transform(self, results: dict) -> dict:
        rgb, (width, height) = read_reduced(results["img_path"], self.at_least)
        image = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
        if image.shape[:2] != (height, width):
            # mmdet's Resize overwrites `scale_factor` instead of multiplying it, so a smaller `img` would
            # bring predictions back in the wrong pixels. Enlarging costs much less than decoding in full.
            image = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
        least = max(height, width) // MAX_ASPECT + 1
        if min(height, width) < least:
            image = mmcv.impad(image, shape=(max(height, least), max(width, least)))
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        return results

    def __repr__(self) -> str:
        return f"{type(self).__name__}(at_least={self.at_least})"
