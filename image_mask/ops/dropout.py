"""Dropout for large tensors. On a CPU, torch draws a double for each element, on one thread."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from image_mask.ops.linear import is_eager_cpu

LEVELS = 2**16


def dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    """`F.dropout`, with `probability` rounded to 16 bits on a CPU. torch's seed decides the draw."""
    dropped = round(probability * LEVELS)
    if not (training and 0 < dropped < LEVELS and is_eager_cpu(x)):
        return F.dropout(x, probability, training)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    lots = generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
    kept = torch.from_numpy((lots >= dropped).view(np.uint8)).view(x.shape)
    return (x * kept).mul_(LEVELS / (LEVELS - dropped))
