"""Radiance Field Gaussian Adaptive Masking (section 3.2 and appendix A.1): the paper's IMAGE (RG)."""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn

from image_mask.errors import UserError
from image_mask.masking.base import PriorGuidedMask, token_count
from image_mask.masking.prior import PooledAttention


def radiance_field(centres: Tensor, alpha: Tensor, variance: Tensor, height: int, width: int) -> Tensor:
    """The sum of K Gaussians on a (B, H, W) grid. `centres` are flat token indices; all inputs are (B, K).

    A Gaussian is a row profile times a column profile, so the sum is one matrix product.
    """
    rate = -0.5 / variance[..., None]

    def profile(centre: Tensor, length: int) -> Tensor:
        distance = torch.arange(length, device=centre.device, dtype=rate.dtype) - centre[..., None]
        # The floor keeps products of tails out of the subnormal numbers, on which CPUs are very slow.
        return (distance.square_() * rate).clamp(min=-20).exp()  # (B, K, length)

    rows, columns = profile(centres // width, height), profile(centres % width, width)
    return (rows * alpha[..., None]).transpose(1, 2) @ columns


def soft_mask(field: Tensor, delta: float, k: float) -> Tensor:
    """0 above T_hard = mean + (delta + k) std, 1 below T_vis = mean - (delta - k) std, linear between."""
    variance, mean = torch.var_mean(field, (1, 2), correction=0, keepdim=True)
    deviations = (field - mean) * (variance + 1e-12).rsqrt()
    mask = ((delta + k - deviations) / (2 * delta)).clamp(0, 1)
    return torch.where(variance > 1e-12, mask, 1.0)  # a flat field singles nothing out


@MODELS.register_module()
class RFGAM(PriorGuidedMask):
    """Gaussians on the top `ratio` of tokens, with learned variances, cut by two thresholds.

    Args:
        k0: The thresholds' first offset.
        progressive: Let k fall from `k0` to 0 over training. False is the paper's fixed-k ablation.
        delta: Half the soft band, in standard deviations. Ours: it hides about `ratio` at k = 0.
        epsilon: The least variance, in squared tokens. Ours.
    """

    def __init__(
        self,
        k0: float = 0.5,
        progressive: bool = True,
        delta: float = 0.5,
        epsilon: float = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if delta <= 0 or epsilon <= 0:
            raise UserError(f"RFGAM's delta and epsilon must be above 0, not {delta} and {epsilon}.")
        self.k0, self.progressive, self.delta, self.epsilon = k0, progressive, delta, epsilon
        self.cross_attention = PooledAttention(self.width, self.grid)
        last = nn.Linear(self.width, 1)
        nn.init.constant_(last.bias, 0.75)  # starts on the live side of the ReLU, near one token
        self.ffn_sigma = nn.Sequential(nn.Linear(2 * self.width, self.width), nn.GELU(), last)

    def offset(self, progress: float) -> float:
        return self.k0 * (1 - progress) if self.progressive else self.k0

    def draw(self, importance: Tensor, tokens: Tensor, progress: float) -> Tensor:
        _, height, width = importance.shape
        alpha, centres = importance.flatten(1).topk(token_count(self.ratio, height * width), sorted=False)
        chosen = tokens.flatten(1, 2).take_along_dim(centres[..., None], 1)  # (B, K, D)
        joined = torch.cat([chosen, self.cross_attention(chosen, tokens)], -1)
        variance = F.relu(self.ffn_sigma(joined)[..., 0]) + self.epsilon
        field = radiance_field(centres, alpha, variance, height, width)
        return soft_mask(field, self.delta, self.offset(progress))
