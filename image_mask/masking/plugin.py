"""The plugin: one config block that masks any mmdet detector's features while it trains."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.logging import MessageHub
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from image_mask.errors import UserError
from image_mask.masking.base import Masked
from image_mask.masking.diagnostics import box_auroc
from image_mask.masking.sites import hook_backbone

PROBE_SIZE = 128

# For each level, each image's result without its padding, as (H, W) tensors.
Drawn = list[list[Masked]]


def training_progress() -> float:
    """From the runner's step count, which a resumed run restores. 0 where there is no runner."""
    hub = MessageHub.get_current_instance()
    return hub.get_info("iter", 0) / hub.get_info("max_iters", 1)


class FeatureMasking(nn.Module):
    """A masking module for each level of a backbone.

    Args:
        method: The config of `ThresholdMask`, `RFGAM` or another registered method.
        ratios: The share to hide at each level, finest first.
        where: `"stages"` masks after each backbone stage, so that later stages see the holes too.
            `"neck"` masks the maps between backbone and neck. A list names the backbone's modules whose
            (B, C, H, W) outputs to mask.
        probability: The chance that an image is masked at all. The paper masks every image.
    """

    def __init__(
        self,
        backbone: nn.Module,
        method: dict[str, Any],
        ratios: Sequence[float],
        where: str | Sequence[str] = "stages",
        probability: float = 1.0,
    ) -> None:
        super().__init__()
        if not all(0 <= ratio < 1 for ratio in ratios) or not 0 < probability <= 1:
            raise UserError(f"Masking ratios {ratios} and probability {probability} must be shares of 1.")
        self.where, self.probability = where, probability
        channels, self.strides = self._probe(backbone)
        if len(ratios) != len(channels):
            raise UserError(
                f"masking.ratios has {len(ratios)} values, but {where!r} has {len(channels)} levels."
            )
        self.levels = nn.ModuleList(
            MODELS.build(dict(method, channels=width, ratio=ratio))
            for width, ratio in zip(channels, ratios, strict=True)
        )

    def _probe(self, backbone: nn.Module) -> tuple[list[int], list[float]]:
        """Each level's channels and stride, from one blank image."""
        channels, strides = [], []

        def note(_level: int, features: Tensor) -> Tensor:
            channels.append(features.shape[3])
            strides.append(PROBE_SIZE / features.shape[1])
            return torch.ones_like(features[..., 0])

        was_training = backbone.training
        backbone.eval()
        with torch.no_grad(), hook_backbone(backbone, self.where, note):
            backbone(torch.zeros(1, 3, PROBE_SIZE, PROBE_SIZE))
        backbone.train(was_training)
        return channels, strides

    @contextmanager
    def applied(
        self, backbone: nn.Module, sizes: Sequence[tuple[int, ...]], progress: float, probability: float = 1.0
    ) -> Iterator[Drawn]:
        """Mask `backbone` for one batch, whose images have `sizes` (height, width) before padding."""
        drawn: Drawn = []
        spared = torch.rand(len(sizes), 1, 1) >= probability if probability < 1 else None

        def mask_for(level: int, features: Tensor) -> Tensor:
            results = self._draw(level, features.detach(), sizes, progress)
            drawn.append(results)
            height, width = features.shape[1:3]
            masks = [each.mask for each in results]
            mask = torch.stack(
                [F.pad(m, (0, width - m.shape[1], 0, height - m.shape[0]), value=1) for m in masks]
            )
            return mask if spared is None else torch.where(spared.to(mask.device), 1.0, mask)

        with hook_backbone(backbone, self.where, mask_for):
            yield drawn

    def _draw(
        self, level: int, features: Tensor, sizes: Sequence[tuple[int, ...]], progress: float
    ) -> list[Masked]:
        """Padding is cut off, so that it counts in no ranking, ratio, mean or deviation."""
        cut = [[math.ceil(side / self.strides[level]) for side in size[:2]] for size in sizes]
        alike = all(size == cut[0] for size in cut)
        results: list[Masked] = []
        with torch.autocast(features.device.type, enabled=False):
            for group, (height, width) in zip(features.split(len(cut) if alike else 1), cut, strict=False):
                masked = self.levels[level](group[:, :height, :width].float(), progress)
                results += map(Masked, masked.mask, masked.importance, strict=True)
        return results

    @torch.no_grad()
    def report(self, drawn: Drawn, samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        """Each level's hidden share and its prior's AUROC, averaged over the images, for the log."""
        boxes = [
            torch.cat([get_box_tensor(each.bboxes) for each in parts if each is not None])
            for parts in ([sample.gt_instances, sample.get("ignored_instances")] for sample in samples)
        ]
        padded = pad_sequence(boxes, batch_first=True)  # with empty boxes, which hold no token
        figures = {}
        for level, (results, stride) in enumerate(zip(drawn, self.strides, strict=True)):
            figures[f"masked{level}"] = 1 - torch.stack([each.mask.mean() for each in results]).mean()
            maps = [each.importance for each in results]
            if len({each.shape for each in maps}) == 1:
                scores = box_auroc(torch.stack(maps), padded, stride)
            else:
                scores = torch.stack([box_auroc(*each, stride) for each in zip(maps, boxes, strict=True)])
            figures[f"auroc{level}"] = scores.nanmean()
        names = sorted(figures)
        values = torch.stack([figures[name] for name in names]).cpu()  # so that a GPU is waited for once
        return {name: value for name, value in zip(names, values, strict=True) if not value.isnan()}


class MaskedLoss:
    """Goes before a detector's class, and runs its `loss` under the masks."""

    masking: FeatureMasking
    backbone: nn.Module
    training: bool

    def loss(self, batch_inputs: Tensor, batch_data_samples: list[DetDataSample]) -> dict[str, Any]:
        plain_loss = super().loss  # type: ignore[misc]
        if not self.training:
            return plain_loss(batch_inputs, batch_data_samples)
        masking, sizes = self.masking, [sample.img_shape for sample in batch_data_samples]
        with masking.applied(self.backbone, sizes, training_progress(), masking.probability) as drawn:
            losses = plain_loss(batch_inputs, batch_data_samples)
        return losses | masking.report(drawn, batch_data_samples)


@MODELS.register_module(name="MaskedDetector")
def masked_detector(detector: str, masking: dict[str, Any], **arguments: Any) -> nn.Module:
    """The detector of type `detector`, built from `arguments`, with `FeatureMasking` as its `masking`."""
    model = MODELS.build(dict(arguments, type=detector))
    # With its own random numbers, so that one seed gives the detector the same start with and without it.
    with torch.random.fork_rng(devices=[]):
        model.masking = FeatureMasking(model.backbone, **masking)
    model.__class__ = type(type(model).__name__, (MaskedLoss, type(model)), {})
    return model
