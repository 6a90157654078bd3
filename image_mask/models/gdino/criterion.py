"""Grounding DINO's matching and losses, for all layers at once. S counts the layers that predict."""

from dataclasses import dataclass

import torch
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmdet.utils import reduce_mean
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

FOCAL_ALPHA, FOCAL_GAMMA = 0.25, 2.0
CLASS_COST, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0

Pairs = tuple[Tensor, Tensor]  # each (S, pairs): the queries, and the true boxes that they answer for


@dataclass
class Target:
    """One image's G true boxes."""

    boxes: Tensor  # (G, 4): xyxy in pixels
    tokens: Tensor  # (G, T): 1 on the tokens of the box's class name
    scale: Tensor  # (4,): the image's width, height, width, height
    text_length: int

    @property
    def relative_boxes(self) -> Tensor:
        return bbox_xyxy_to_cxcywh(self.boxes / self.scale)


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, target: Target) -> Pairs:
    """The cheapest one-to-one assignment in each layer, from one image's (S, Q, T) and (S, Q, 4)."""
    p = logits[..., : target.text_length].sigmoid()
    as_negative = -(1 - FOCAL_ALPHA) * p**FOCAL_GAMMA * (1 - p + 1e-12).log()
    as_positive = -FOCAL_ALPHA * (1 - p) ** FOCAL_GAMMA * (p + 1e-12).log()
    tokens = target.tokens[:, : target.text_length]
    focal = (as_positive - as_negative) @ tokens.T + as_negative.sum(-1, keepdim=True)  # (S, Q, G)
    l1 = torch.cdist(boxes, target.relative_boxes[None], p=1)
    giou = bbox_overlaps((bbox_cxcywh_to_xyxy(boxes) * target.scale).flatten(0, 1), target.boxes, "giou")
    cost = CLASS_COST * focal + L1_WEIGHT * l1 - GIOU_WEIGHT * giou.view_as(l1)
    # A diverged model still gets a match, so that its loss shows the fault and the solver does not raise.
    solved = [linear_sum_assignment(layer) for layer in cost.nan_to_num(0, 0, 0).cpu().numpy()]
    queries, truths = (torch.stack([torch.from_numpy(pair[side]) for pair in solved]) for side in (0, 1))
    return queries.to(logits.device), truths.to(logits.device)


def denoising_pairs(logits: Tensor, target: Target, groups: int) -> Pairs:
    """Each group of denoising queries starts with the true boxes, lightly moved, in their order."""
    layers, count, _ = logits.shape
    truths = torch.arange(len(target.boxes), device=logits.device)
    queries = torch.arange(groups, device=logits.device)[:, None] * (count // groups) + truths
    return queries.flatten().expand(layers, -1), truths.repeat(groups).expand(layers, -1)


def set_losses(logits: Tensor, boxes: Tensor, targets: list[Target], pairs: list[Pairs]) -> dict[str, Tensor]:
    """Focal, L1 and GIoU losses of (B, S, Q, T) and (B, S, Q, 4), summed over the layers."""
    wanted, counted = torch.zeros_like(logits), torch.zeros_like(logits[:, :1, :1])
    layers = torch.arange(logits.shape[1], device=logits.device)[:, None]
    found, true, scales = [], [], []
    for image, (target, (queries, truths)) in enumerate(zip(targets, pairs, strict=True)):
        wanted[image, layers, queries] = target.tokens[truths]
        counted[image, ..., : target.text_length] = 1
        found.append(boxes[image, layers, queries].flatten(0, 1))
        true.append(target.relative_boxes[truths.flatten()])
        scales.append(target.scale.expand(truths.numel(), 4))
    found_boxes, true_boxes, scale = torch.cat(found), torch.cat(true), torch.cat(scales)
    corners = [bbox_cxcywh_to_xyxy(each) * scale for each in (found_boxes, true_boxes)]
    count = reduce_mean(logits.new_tensor(len(true_boxes) / len(layers))).clamp(min=1)
    return {
        "loss_cls": (sigmoid_focal_loss(logits, wanted, FOCAL_ALPHA, FOCAL_GAMMA) * counted).sum() / count,
        "loss_bbox": L1_WEIGHT * (found_boxes - true_boxes).abs().sum() / count,
        "loss_iou": GIOU_WEIGHT * (1 - bbox_overlaps(*corners, "giou", is_aligned=True)).sum() / count,
    }


def matched_losses(logits: Tensor, boxes: Tensor, targets: list[Target]) -> dict[str, Tensor]:
    pairs = [match(*each) for each in zip(logits, boxes, targets, strict=True)]
    return set_losses(logits, boxes, targets, pairs)
