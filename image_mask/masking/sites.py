"""Where in a backbone the masks sit. The hooks live for one forward pass, so no parameter is renamed."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from mmdet.models.backbones import SwinTransformer
from torch import Tensor, nn

from image_mask.errors import UserError

# Takes a level's index and its features (B, H, W, C), and gives its mask (B, H, W).
MaskFor = Callable[[int, Tensor], Tensor]


def hook_backbone(backbone: nn.Module, where: str | Sequence[str], mask_for: MaskFor) -> ExitStack:
    """Mask `backbone` until the returned stack closes. See `FeatureMasking` for `where`."""

    def masked(level: int, maps: Tensor) -> Tensor:
        return maps * mask_for(level, maps.permute(0, 2, 3, 1))[:, None].to(maps.dtype)

    def mask_all(_module: nn.Module, _args: Any, outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        return tuple(masked(level, maps) for level, maps in enumerate(outputs))

    def mask_one(level: int, _module: nn.Module, _args: Any, maps: Tensor) -> Tensor:
        return masked(level, maps)

    hooks = ExitStack()
    if where == "neck":
        hooks.enter_context(backbone.register_forward_hook(mask_all))
    elif where == "stages" and isinstance(backbone, SwinTransformer):
        for level in range(len(backbone.stages)):
            hook_swin_stage(backbone, level, mask_for, hooks)
    else:
        for level, stage in enumerate(find_stages(backbone, where)):
            hooks.enter_context(stage.register_forward_hook(partial(mask_one, level)))
    return hooks


def find_stages(backbone: nn.Module, where: str | Sequence[str]) -> list[nn.Module]:
    if where == "stages":
        # `res_layers` is how mmdet's ResNet family names its stages.
        where = getattr(backbone, "stage_names", None) or getattr(backbone, "res_layers", where)
    modules = dict(backbone.named_modules())
    if isinstance(where, str) or any(name not in modules for name in where):
        raise UserError(
            f"Cannot place masks at {where!r} in {type(backbone).__name__}. Set masking.where to 'neck', "
            f"or to a list of its stages, such as some of {[name for name, _ in backbone.named_children()]}."
        )
    return [modules[name] for name in where]


def hook_swin_stage(swin: SwinTransformer, level: int, mask_for: MaskFor, hooks: ExitStack) -> None:
    """One mask, applied on the way to the next stage, and again after the norm on the way to the neck.

    Masking the stage's output alone would not do: that norm scales a softly masked token back up.
    """
    stage, state = swin.stages[level], {}

    def note_shape(_module: nn.Module, args: tuple[Any, ...]) -> None:
        state["shape"] = args[1]

    def draw(_module: nn.Module, _args: Any, tokens: Tensor) -> None:
        state["mask"] = mask_for(level, tokens.unflatten(1, state["shape"])).flatten(1)[..., None]

    def masked(tokens: Tensor) -> Tensor:
        return tokens * state["mask"].to(tokens.dtype)  # (B, H x W, C)

    hooks.enter_context(stage.register_forward_pre_hook(note_shape))
    hooks.enter_context(stage.blocks[-1].register_forward_hook(draw))
    if stage.downsample is not None:
        hook = stage.downsample.register_forward_pre_hook(lambda _, args: (masked(args[0]), *args[1:]))
        hooks.enter_context(hook)
    if level in swin.out_indices:
        norm = getattr(swin, f"norm{level}")
        hooks.enter_context(norm.register_forward_hook(lambda _, _args, tokens: masked(tokens)))
