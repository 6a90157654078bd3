"""The hooks that keep a training run sound."""

import math
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dataset import InfiniteSampler
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from mmengine.runner import IterBasedTrainLoop, Runner, set_random_seed

from image_mask.engine.checkpoints import latest_checkpoint
from image_mask.errors import UserError
from image_mask.models.language import NameReader


def bare_model(runner: Runner) -> Any:
    """Without the wrapper that it has when several processes train it."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def trained_classes(runner: Runner) -> list[str]:
    return list(runner.train_dataloader.dataset.metainfo.get("classes") or ())


class SeedEachEpoch(Hook):
    """Random numbers depend on the seed, epoch and rank alone, so a resumed run draws what it would have."""

    def before_train_epoch(self, runner: Runner) -> None:
        # mmengine's gives new workers the same seeds in every epoch. Without it, torch draws them from ours.
        runner.train_dataloader.worker_init_fn = None
        set_random_seed(
            int(np.random.SeedSequence([runner.seed, runner.epoch, runner.rank]).generate_state(1)[0])
        )


class StopIfNotFinite(Hook):
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if not math.isfinite(loss := outputs["loss"].item()):
            self._stop(runner, f"The loss is {loss}")

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # A step with a finite loss can still have gradients that are not.
        if not all(torch.isfinite(weight.sum()) for weight in runner.model.parameters()):
            self._stop(runner, "Some weights are not finite")

    @staticmethod
    def _stop(runner: Runner, finding: str) -> None:
        last = latest_checkpoint(Path(runner.work_dir))
        raise UserError(
            f"{finding} at step {runner.iter + 1}, so training stopped. "
            + (f"The last good checkpoint is {last}." if last else "No checkpoint had been written yet.")
            + "\nA lower learning rate usually mends this: --cfg-options optim_wrapper.optimizer.lr=..."
        )


class SkipTrainedBatches(Hook):
    """On resuming, mmengine's iteration loop loads every earlier batch again, only to drop it."""

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if isinstance(loop, IterBasedTrainLoop) and loop.iter:
            batches = loop.dataloader.batch_sampler
            if isinstance(batches.sampler, InfiniteSampler):
                seen = loop.iter * batches.batch_size
                next(islice(batches.sampler.indices, seen, seen), None)
            loop.dataloader_iterator = chain(repeat(None, loop.iter), loop.dataloader_iterator)


class RepeatValidation(Hook):
    """A checkpoint is written before its step's validation, which a resumed run would therefore skip.

    That validation may hold the best weights or stop the run, and it measures the batch norms.
    """

    priority = "LOWEST"  # the other hooks must be ready for it

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if runner.iter and runner.val_loop is not None:
            step = loop.iter if isinstance(loop, IterBasedTrainLoop) else loop.epoch
            last = loop.max_iters if isinstance(loop, IterBasedTrainLoop) else loop.max_epochs
            loop._decide_current_val_interval()
            if step == last or (step >= loop.val_begin and step % loop.val_interval == 0):
                runner.val_loop.run()


class CheckClassNames(Hook):
    """Two names that read alike may not share a prompt until hours into a run."""

    def before_run(self, runner: Runner) -> None:
        for module in runner.model.modules():
            if isinstance(module, NameReader):
                module.tokenize(names := trained_classes(runner))
                if (unused := module.aliases.keys() - names) and not runner.cfg.get("load_from"):
                    raise UserError(f"--alias names {min(unused)!r}, which is not a class of the data.")
