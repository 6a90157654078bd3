"""Changes to IMAGE that were tried for the few-shot recipe, as further keys of `model.masking`."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from torch import Tensor, nn

from image_mask.masking.base import Masked
from image_mask.masking.plugin import MaskedLoss, masked_detector, training_progress
from image_mask.masking.rivals import UntrainedMask
from image_mask.masking.threshold import threshold_mask
from image_mask.models.shapes import pixel_scale


@MODELS.register_module()
class BoxGuidedMask(UntrainedMask):
    """Threshold masking whose critical tokens are those inside the training boxes."""

    def __init__(self, gamma: float = 0.8, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gamma, self.boxes = gamma, None  # for each image, xyxy in shares of its size

    def forward(self, features: Tensor, progress: float) -> Masked:
        y, x = ((torch.arange(n, device=features.device) + 0.5) / n for n in features.shape[1:3])
        importance = torch.rand_like(features[..., 0]) / 2
        for scores, boxes in zip(importance, self.boxes, strict=True):
            left, top, right, bottom = boxes[:, :, None].unbind(1)
            scores += (((y >= top) & (y < bottom)).float().T @ ((x >= left) & (x < right)).float() > 0) / 2
        return Masked(threshold_mask(importance, self.ratio, self.gamma), importance)


def rescaled(_level: nn.Module, _arguments: Any, masked: Masked) -> Masked:
    return Masked(masked.mask / masked.mask.mean((1, 2), keepdim=True).detach(), masked.importance)


class VariedLoss:
    def loss(self, inputs: Tensor, samples: list[DetDataSample]) -> dict[str, Tensor]:
        if training_progress() >= self.until:
            return super(MaskedLoss, self).loss(inputs, samples)
        for level in self.masking.levels:
            level.boxes = [each.gt_instances.bboxes / pixel_scale(each, inputs) for each in samples]
        if not self.agreement:
            return super().loss(inputs, samples)
        views = []
        with self.encoder.register_forward_hook(lambda _, _args, outputs: views.append(outputs[0])):
            with torch.no_grad():
                self.encode(
                    self.extract_feat(inputs), samples, self.language_model([s.text for s in samples])
                )
            losses = super().loss(inputs, samples)
        return losses | dict(loss_agreement=self.agreement * (1 - F.cosine_similarity(*views, -1)).mean())


@MODELS.register_module(name="MaskedDetector", force=True)  # the name by which a stored model sheds its masks
def varied_masking(masking: dict[str, Any], **arguments: Any) -> nn.Module:
    """The plugin, with three more keys in `masking`.

    until: The share of training after which nothing is masked.
    rescale: Scale the visible tokens up, as dropout does.
    agreement: The weight of a loss that draws the encoder's tokens towards the unmasked image's.
    """
    masking = dict(masking)
    until, rescale, agreement = (
        masking.pop("until", 1),
        masking.pop("rescale", 0),
        masking.pop("agreement", 0),
    )
    model = masked_detector(masking=masking, **arguments)
    model.until, model.agreement = until, agreement
    for level in model.masking.levels if rescale else ():
        level.register_forward_hook(rescaled)
    model.__class__ = type(type(model).__name__, (VariedLoss, type(model)), {})
    return model
