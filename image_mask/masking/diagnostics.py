"""How well a prior finds the true boxes. The boxes serve this measurement only; the prior never sees them."""

import math

import torch
from torch import Tensor

MAX_TOKENS = 4096


def auroc(scores: Tensor, positive: Tensor) -> Tensor:
    """The chance that a positive outscores a negative, with ties as half. NaN without both kinds."""
    negatives = scores.masked_fill(positive, torch.inf).sort().values
    below = torch.searchsorted(negatives, scores) + torch.searchsorted(negatives, scores, right=True)
    return (below * positive).sum() / (2 * positive.sum() * (~positive).sum())


def box_auroc(importance: Tensor, boxes: Tensor, stride: float) -> Tensor:
    """AUROC of importance (H, W) for tokens centred in one of `boxes` (xyxy, pixels), on a regular sample."""
    step = math.ceil(math.sqrt(importance.numel() / MAX_TOKENS))
    y, x = ((torch.arange(0, size, step, device=boxes.device) + 0.5) * stride for size in importance.shape)
    left, top, right, bottom = boxes[:, :, None].unbind(1)
    inside = ((y >= top) & (y < bottom)).float().T @ ((x >= left) & (x < right)).float() > 0
    return auroc(importance[::step, ::step].flatten(), inside.flatten())
