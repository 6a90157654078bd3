"""Optimizer parts: few parameter groups, and bf16 on any device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from torch import nn

from image_mask.errors import UserError


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class GroupedConstructor(DefaultOptimWrapperConstructor):
    """mmengine makes a group of each parameter, and logs it. Merged groups let a fused optimizer batch."""

    def add_params(self, params: list[dict], module: nn.Module, **_: Any) -> None:
        if unknown := self.paramwise_cfg.keys() - {"custom_keys"}:
            raise UserError(f"GroupedConstructor takes custom_keys alone, not {min(unknown)}.")
        keys = self.paramwise_cfg["custom_keys"]
        groups: dict[str | None, list[nn.Parameter]] = {None: []}
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                longest = max((key for key in sorted(keys) if key in name), key=len, default=None)
                groups.setdefault(longest, []).append(parameter)
        for key, members in groups.items():
            scale = keys.get(key, {})
            group = dict(params=members, lr=self.base_lr * scale.get("lr_mult", 1))
            if self.base_wd is not None:
                group["weight_decay"] = self.base_wd * scale.get("decay_mult", 1)
            params.append(group)


@OPTIM_WRAPPERS.register_module()
class Bf16OptimWrapper(OptimWrapper):
    """Runs the forward pass under bf16 autocast, which needs no loss scaling. mmengine's refuses CPUs."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast(get_device(), torch.bfloat16):
            yield


def has_bf16(device_type: str | None = None) -> bool:
    """Whether the device, by default the best, computes in bf16 itself. Emulated, it is slower than fp32."""
    if (device_type or get_device()) == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def use_amp(cfg: Config) -> bool:
    """Switch to mixed precision: bf16, or fp16 on a GPU without it. False where neither is at hand."""
    if not (has_bf16() or torch.cuda.is_available()):
        return False
    if cfg.get("optim_wrapper"):
        cfg.optim_wrapper.type = "Bf16OptimWrapper" if has_bf16() else "AmpOptimWrapper"
    for loop in ("val_cfg", "test_cfg"):
        if cfg.get(loop) is not None:
            cfg[loop].fp16 = True  # mmengine's name for autocast
    return True
