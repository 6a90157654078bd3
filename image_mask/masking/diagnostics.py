"""How well a prior finds the true boxes. The boxes serve this measurement only; the prior never sees them."""

import math

import torch
from torch import Tensor

MAX_TOKENS = 4096


def auroc(scores: Tensor, positive: Tensor) -> Tensor:
    """The chance that a positive outscores a negative in its row. Ties count half. NaN without both kinds."""
    negatives = scores.masked_fill(positive, torch.inf).sort().values
    below = torch.searchsorted(negatives, scores) + torch.searchsorted(negatives, scores, right=True)
    return (below * positive).sum(-1) / (2 * positive.sum(-1) * (~positive).sum(-1))


def box_auroc(importance: Tensor, boxes: Tensor, stride: float) -> Tensor:
    """AUROC of importance (..., H, W) for tokens centred in one of `boxes` (..., G, 4), xyxy in pixels.

    A large map is sampled on a regular grid.
    """
    shape = importance.shape[-2:]
    step = math.ceil(math.sqrt(shape.numel() / MAX_TOKENS))
    y, x = ((torch.arange(0, size, step, device=boxes.device) + 0.5) * stride for size in shape)
    left, top, right, bottom = boxes[..., None].unbind(-2)
    inside = ((y >= top) & (y < bottom)).float().mT @ ((x >= left) & (x < right)).float() > 0
    return auroc(importance[..., ::step, ::step].flatten(-2).contiguous(), inside.flatten(-2))
