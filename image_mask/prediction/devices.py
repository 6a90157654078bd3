"""Where a model runs, and in which precision."""

import warnings

import torch

from image_mask.engine.optim import has_bf16
from image_mask.errors import UserError


def usable_device(name: str | torch.device | None) -> torch.device:
    try:
        return torch.empty(0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:  # A build without CUDA asserts.
        raise UserError(f"Cannot use the device {name!r}: {str(error).splitlines()[0]}") from None


def half_dtype(device: torch.device) -> torch.dtype | None:
    if has_bf16(device.type):
        return torch.bfloat16
    if device.type == "cuda":
        return torch.float16
    warnings.warn("This device has no bf16, so amp changes nothing.", stacklevel=2)
    return None
