"""The seam that all masking methods share."""

from dataclasses import dataclass

from torch import Tensor, nn

from image_mask.masking.prior import ImportancePrior, StraightThrough, to_unit_range


@dataclass
class Masked:
    mask: Tensor  # (B, H, W): 1 keeps and 0 hides
    importance: Tensor  # (B, H, W) in [0, 1]


def token_count(ratio: float, tokens: int) -> int:
    """`ratio` of `tokens`, to the nearest whole token."""
    return int(ratio * tokens + 0.5)


class PriorGuidedMask(nn.Module):
    """One level's mask, drawn from its importance prior.

    Args:
        channels: Of the level's features.
        ratio: The paper's rho, the share of the level to hide.
        width: Of the prior's tokens. Ours.
        grid: Attention sees the map pooled to at most `grid` x `grid` keys. Ours.
    """

    def __init__(self, channels: int, ratio: float, width: int = 32, grid: int = 8) -> None:
        super().__init__()
        self.ratio, self.width, self.grid = ratio, width, grid
        self.prior = ImportancePrior(channels, width, grid)

    def forward(self, features: Tensor, progress: float) -> Masked:
        """The mask for features (B, H, W, C), when `progress` of training, from 0 to 1, is done."""
        logits, tokens = self.prior(features)
        # The prior learns through StraightThrough alone: any other path would lower its scores on objects.
        importance = to_unit_range(logits.detach())
        mask = self.draw(importance, tokens.detach(), progress)
        return Masked(StraightThrough.apply(mask, logits), importance)

    def draw(self, importance: Tensor, tokens: Tensor, progress: float) -> Tensor:
        """A mask (B, H, W), from importance (B, H, W) and the prior's tokens (B, H, W, D)."""
        raise NotImplementedError
