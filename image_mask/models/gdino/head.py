"""Token logits and box steps. Both are fp32 under autocast: bf16 cannot tell neighbouring pixels apart."""

import math
from typing import Literal

import torch
from mmdet.models.layers import inverse_sigmoid
from torch import Tensor, nn

from image_mask.models.gdino.layers import run_mlp
from image_mask.ops.linear import linear_each

LogScale = float | Literal["auto"] | None


class Contrast(nn.Module):
    """Dot products of queries with text tokens.

    Args:
        log_scale: `"auto"` divides by sqrt(C); a number starts a learned log of the scale; None has no scale.
        bias: Add a learned bias, which starts at a probability of 1%.
    """

    def __init__(self, log_scale: LogScale, bias: bool) -> None:
        super().__init__()
        self.auto_scale = log_scale == "auto"
        self.log_scale = nn.Parameter(torch.tensor([log_scale])) if isinstance(log_scale, float) else None
        self.bias = nn.Parameter(torch.tensor([-math.log(99.0)])) if bias else None

    def forward(self, queries: Tensor, text: Tensor) -> Tensor:
        if self.auto_scale:
            text = text * text.shape[-1] ** -0.5
        if self.log_scale is not None:
            text = text * self.log_scale.exp()
        logits = linear_each(queries, text)
        return logits if self.bias is None else logits + self.bias


class Head(nn.Module):
    """One pair of branches for each decoder layer, and a last pair for the encoder's proposals."""

    def __init__(self, channels: int, branches: int, log_scale: LogScale = "auto", bias: bool = True) -> None:
        super().__init__()
        self.cls_branches = nn.ModuleList(Contrast(log_scale, bias) for _ in range(branches))
        self.reg_branches = nn.ModuleList()
        for _ in range(branches):
            first, second, last = (nn.Linear(channels, width) for width in (channels, channels, 4))
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
            self.reg_branches.append(nn.ModuleDict({"0": first, "2": second, "4": last}))

    def classify(self, index: int, queries: Tensor, text: Tensor) -> Tensor:
        """Logits (B, Q, T), meaningless at padded text."""
        with torch.autocast(queries.device.type, enabled=False):
            return self.cls_branches[index](queries.float(), text.float())

    def step(self, index: int, queries: Tensor) -> Tensor:
        """(B, Q, 4), to be added to the logits of cxcywh boxes."""
        return run_mlp(queries, *self.reg_branches[index].children()).float()

    def refine(self, index: int, queries: Tensor, boxes: Tensor, eps: float) -> Tensor:
        return (inverse_sigmoid(boxes, eps) + self.step(index, queries)).sigmoid()
