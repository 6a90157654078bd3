"""The hooks of YOLO's training recipe."""

from typing import Any

import torch
from mmdet.datasets.transforms import CachedMixUp, CachedMosaic
from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from image_mask.errors import UserError


@HOOKS.register_module()
class StopMixingImages(Hook):
    """Drops mosaic and mixup for the `last_share` of the epochs, however many `--epochs` makes them."""

    def __init__(self, last_share: float) -> None:
        self.last_share = last_share

    def before_train(self, runner: Runner) -> None:
        if runner.train_dataloader.persistent_workers:
            raise UserError("StopMixingImages cannot reach persistent workers. Turn persistent_workers off.")

    def before_train_epoch(self, runner: Runner) -> None:
        if runner.max_epochs - runner.epoch <= round(runner.max_epochs * self.last_share):
            steps = runner.train_dataloader.dataset.pipeline.transforms
            steps[:] = [step for step in steps if not isinstance(step, CachedMosaic | CachedMixUp)]


@HOOKS.register_module()
class KeepMovingAverage(EMAHook):
    """Leaves the averaged weights in place from a validation until training goes on, and at its end.

    mmengine's hook takes them out again at once, before `model.pth` is written.
    """

    in_place = False

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        """mmengine's update, but in one call for all tensors: a GPU waits on each call."""
        average, model = self.ema_model, self.src_model
        if not self._ema_started(runner) or average.steps == 0 or average.interval != 1:
            return super().after_train_iter(runner, *args, **kwargs)
        share = torch.zeros((), dtype=torch.float64)
        average.avg_func(share, torch.ones_like(share), average.steps)  # each kind mixes linearly
        live = model.state_dict() if average.update_buffers else dict(model.named_parameters())
        kept = {name: each for name, each in average.avg_parameters.items() if each.is_floating_point()}
        with torch.no_grad():
            sources = [live[name].to(each.device) for name, each in kept.items()]
            torch._foreach_lerp_(list(kept.values()), sources, share.item())
            if not average.update_buffers and (buffers := list(model.buffers())):
                torch._foreach_copy_(list(average.module.buffers()), buffers)
        average.steps += 1

    def _put_in_place(self, wanted: bool) -> None:
        if wanted != self.in_place:
            self._swap_ema_parameters()
            self.in_place = wanted

    def before_val_epoch(self, runner: Runner) -> None:
        self._put_in_place(True)

    after_train = before_val_epoch

    def before_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        self._put_in_place(False)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.in_place:  # as for `save_best`: the two sets of weights have changed places already
            checkpoint["ema_state_dict"] = self.ema_model.state_dict()
        else:
            super().before_save_checkpoint(runner, checkpoint)

    def _leave_as_is(self, runner: Runner, metrics: Any = None) -> None:
        """A model that is tested was saved with its averaged weights."""

    after_val_epoch = before_test_epoch = after_test_epoch = _leave_as_is
