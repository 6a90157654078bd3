"""Grounding DINO's matching and losses, for all images and layers at once, as a GPU waits on each call.

B images, S layers that predict, Q queries, T text tokens, and G true boxes in the fullest image.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmdet.utils import reduce_mean
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import sigmoid_focal_loss

from image_mask.models.gdino.text import Prompts

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0
CLASS_COST, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0

# For each image and layer: the queries, and the true boxes that they answer for.
Pairs = dict[tuple[int, int], tuple[np.ndarray, np.ndarray]]


@dataclass
class Targets:
    """A batch's true boxes. Image i has `counts[i]` of them, and the rest is padding."""

    counts: list[int]
    boxes: Tensor  # (B, G, 4): xyxy in pixels
    relative_boxes: Tensor  # (B, G, 4): cxcywh in shares of the image
    tokens: Tensor  # (B, G, T): 1 on the tokens of the box's class name
    scale: Tensor  # (B, 1, 4): the image's width, height, width, height
    text_valid: Tensor  # (B, 1, T)


def gather_targets(samples: Sequence[DetDataSample], prompts: Prompts) -> Targets:
    truths = [sample.gt_instances for sample in samples]
    boxes = pad_sequence([each.bboxes for each in truths], batch_first=True)
    labels = pad_sequence([each.labels for each in truths], batch_first=True)
    scale = boxes.new_tensor([[sample.img_shape[1::-1] * 2] for sample in samples])
    return Targets(
        counts=[len(each) for each in truths],
        boxes=boxes,
        relative_boxes=bbox_xyxy_to_cxcywh(boxes / scale),
        tokens=(labels[:, :, None] == prompts.labels[:, None]).float(),
        scale=scale,
        text_valid=prompts.valid[:, None],
    )


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, targets: Targets) -> Pairs:
    """The cheapest one-to-one assignment in each image and layer, from (B, S, Q, T) and (B, S, Q, 4)."""
    p, boxes = logits.flatten(1, 2).sigmoid(), boxes.flatten(1, 2)
    as_negative = -(1 - FOCAL_ALPHA) * p**FOCAL_GAMMA * (1 - p + 1e-12).log() * targets.text_valid
    as_positive = -FOCAL_ALPHA * (1 - p) ** FOCAL_GAMMA * (p + 1e-12).log()
    focal = (as_positive - as_negative) @ targets.tokens.mT + as_negative.sum(-1, keepdim=True)
    l1 = torch.cdist(boxes, targets.relative_boxes, p=1)
    giou = bbox_overlaps(bbox_cxcywh_to_xyxy(boxes) * targets.scale, targets.boxes, "giou")
    cost = (CLASS_COST * focal + L1_WEIGHT * l1 - GIOU_WEIGHT * giou).unflatten(1, logits.shape[1:3])
    # A diverged model still gets a match, so that its loss shows the fault and the solver does not raise.
    costs = cost.nan_to_num(0, 0, 0).cpu().numpy()  # (B, S, Q, G)
    return {
        (image, layer): linear_sum_assignment(costs[image, layer, :, : targets.counts[image]])
        for image, layer in np.ndindex(costs.shape[:2])
    }


def denoising_pairs(logits: Tensor, targets: Targets, groups: int) -> Pairs:
    """Each group of denoising queries starts with the true boxes, lightly moved, in their order."""
    starts = np.arange(groups)[:, None] * (logits.shape[2] // groups)
    return {
        (image, layer): ((starts + truths).ravel(), np.tile(truths, groups))
        for image, truths in enumerate(map(np.arange, targets.counts))
        for layer in range(logits.shape[1])
    }


def set_losses(logits: Tensor, boxes: Tensor, targets: Targets, pairs: Pairs) -> dict[str, Tensor]:
    """Focal, L1 and GIoU losses of (B, S, Q, T) and (B, S, Q, 4), summed over the layers."""
    table = np.concatenate([np.broadcast_arrays(*place, *pair) for place, pair in pairs.items()], axis=1)
    images, layers, queries, truths = torch.from_numpy(table).to(logits.device)
    wanted = torch.zeros_like(logits)
    wanted[images, layers, queries] = targets.tokens[images, truths]
    focal = sigmoid_focal_loss(logits, wanted, FOCAL_ALPHA, FOCAL_GAMMA) * targets.text_valid[:, None]
    found = boxes[images, layers, queries]
    corners = bbox_cxcywh_to_xyxy(found) * targets.scale[images, 0]
    giou = bbox_overlaps(corners, targets.boxes[images, truths], "giou", is_aligned=True)
    count = reduce_mean(logits.new_full((), len(found) / logits.shape[1])).clamp(min=1)
    return {
        "loss_cls": focal.sum() / count,
        "loss_bbox": L1_WEIGHT * (found - targets.relative_boxes[images, truths]).abs().sum() / count,
        "loss_iou": GIOU_WEIGHT * (1 - giou).sum() / count,
    }


def matched_losses(logits: Tensor, boxes: Tensor, targets: Targets) -> dict[str, Tensor]:
    return set_losses(logits, boxes, targets, match(logits, boxes, targets))
