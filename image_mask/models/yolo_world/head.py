"""The head: for each cell a logit for each name, and a distribution for each side of its box."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from image_mask.models.yolo_world.blocks import Unit, batch_norm, is_inference
from image_mask.ops.linear import linear
from image_mask.ops.norms import as_affine

STRIDES = (8, 16, 32)
# The first class bias expects 5 objects of 80 classes in an image of 640 x 640.
OBJECTS_PER_CLASS, IMAGE_SIDE = 5 / 80, 640


class Cells(NamedTuple):
    logits: Tensor  # (B, N, K)
    sides: Tensor  # (B, N, 4, bins): logits of the distance in strides to the left, top, right and bottom
    centres: Tensor  # (N, 2): x and y in pixels
    strides: Tensor  # (N, 1)


def decode_boxes(sides: Tensor, centres: Tensor, strides: Tensor) -> Tensor:
    """xyxy boxes (..., N, 4) in pixels: each side lies at its distribution's mean."""
    bins = torch.arange(sides.shape[-1], device=sides.device)
    reach = (sides.float().softmax(-1) * bins).sum(-1) * strides
    return torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], -1)


def cell_centres(level: Tensor, stride: int) -> Tensor:
    y, x = ((torch.arange(side, device=level.device) + 0.5) * stride for side in level.shape[2:])
    return torch.stack(torch.meshgrid(y, x, indexing="ij")[::-1], -1).reshape(-1, 2)


def as_rows(maps: Tensor) -> Tensor:
    """(B, C, H, W) to (B, H x W, C)."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class Contrast(nn.Module):
    """Compares cells' embeddings with the texts, after a batch norm (version 2) or at unit length (1)."""

    def __init__(self, width: int, stride: int, unit_length: bool) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor(math.log(OBJECTS_PER_CLASS * (stride / IMAGE_SIDE) ** 2)))
        self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07) if unit_length else -1.0))
        self.norm = None if unit_length else batch_norm(width)

    def forward(self, features: Tensor, embed: nn.Conv2d, texts: Tensor) -> Tensor:
        """Logits (B, H x W, K), from the maps that `embed` takes and texts (B or 1, K, D)."""
        texts = texts * self.logit_scale.exp()
        if self.norm is not None and is_inference(self.norm) and texts.shape[0] == 1:
            assert embed.bias is not None
            # Embedding, norm and comparison are all linear, so the D channels need never be made.
            with torch.autocast(texts.device.type, enabled=False):
                scale, shift = as_affine(self.norm)
                weight = (texts[0] * scale) @ embed.weight.flatten(1)
                bias = texts[0] @ (embed.bias * scale + shift) + self.bias
                return linear(as_rows(features).float(), weight, bias)
        embedded = embed(features)
        embedded = F.normalize(embedded, dim=1) if self.norm is None else self.norm(embedded)
        return (as_rows(embedded) @ texts.transpose(1, 2)).float() + self.bias


class Head(nn.Module):
    """Two branches for each level.

    Args:
        unit_length: Version 1's comparison. See `Contrast`.
        bins: A side lies 0 to `bins` - 1 strides from its cell's centre.
    """

    def __init__(
        self, in_channels: Sequence[int], text_width: int, unit_length: bool = False, bins: int = 16
    ) -> None:
        super().__init__()
        self.bins = bins

        def branches(width: int, outputs: int) -> Any:
            return nn.ModuleList(
                nn.Sequential(Unit(inputs, width, 3), Unit(width, width, 3), nn.Conv2d(width, outputs, 1))
                for inputs in in_channels
            )

        self.cls_preds = branches(in_channels[0], text_width)
        self.reg_preds = branches(max(in_channels[0] // 4, 4 * bins), 4 * bins)
        self.cls_contrasts = nn.ModuleList(Contrast(text_width, stride, unit_length) for stride in STRIDES)
        for branch in self.reg_preds:
            nn.init.ones_(branch[-1].bias)

    def forward(self, maps: Sequence[Tensor], texts: Tensor) -> Cells:
        levels = []
        for x, stride, (first, second, embed), contrast, regress in zip(
            maps, STRIDES, self.cls_preds, self.cls_contrasts, self.reg_preds, strict=True
        ):
            sides = as_rows(regress(x)).reshape(x.shape[0], -1, 4, self.bins)
            centres = cell_centres(x, stride)
            strides = torch.full_like(centres[:, :1], stride)
            levels.append((contrast(second(first(x)), embed, texts), sides, centres, strides))
        return Cells(*map(torch.cat, zip(*levels, strict=True), (1, 1, 0, 0), strict=True))
