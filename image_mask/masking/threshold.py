"""Threshold-based adaptive masking (section 3.2 of the paper): the method that it calls IMAGE."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from image_mask.errors import UserError
from image_mask.masking.base import PriorGuidedMask, token_count


def threshold_mask(importance: Tensor, ratio: float, gamma: float) -> Tensor:
    """Hide `gamma` of the top `ratio` of tokens at random, and other tokens to reach `ratio` in all."""
    scores = importance.flatten(1)
    total = scores.shape[1]
    hidden = token_count(ratio, total)
    # Past a ratio of one half, the other tokens may be too few to make up the rest.
    from_critical = max(token_count(gamma, hidden), 2 * hidden - total)
    critical = torch.zeros_like(scores).scatter_(1, scores.topk(hidden, sorted=False).indices, 1.0)
    lots, mask = torch.rand_like(scores), torch.ones_like(scores)
    for pool, count in ((critical, from_critical), (1 - critical, hidden - from_critical)):
        mask.scatter_(1, (lots + 2 * pool).topk(count, sorted=False).indices, 0.0)
    return mask.view_as(importance)


@MODELS.register_module()
class ThresholdMask(PriorGuidedMask):
    """`gamma` is the share of the critical tokens to hide. The paper gives no value; 0.5 is ours."""

    def __init__(self, gamma: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= gamma <= 1:
            raise UserError(f"ThresholdMask's gamma is a share from 0 to 1, not {gamma}.")
        self.gamma = gamma

    def draw(self, importance: Tensor, tokens: Tensor, progress: float) -> Tensor:
        return threshold_mask(importance, self.ratio, self.gamma)
