"""The hooks that every training run gets."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner, set_random_seed

from image_mask.engine.checkpoints import MODEL_FILE, description, latest_checkpoint, save_model
from image_mask.errors import UserError
from image_mask.files import replacing, write_json

METRICS_FILE = "metrics.json"


def trained_classes(runner: Runner) -> list[str]:
    return list(runner.train_dataloader.dataset.metainfo.get("classes") or ())


class SeedEachEpoch(Hook):
    """Random numbers depend on the seed, epoch and rank alone, so a resumed run draws what it would have."""

    def before_train_epoch(self, runner: Runner) -> None:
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


class WriteRun(Hook):
    """Writes the config as run, and at the end the model and its last validation figures."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self.metrics: dict[str, float] | None = None

    def before_train(self, runner: Runner) -> None:
        path = Path(runner.work_dir, "config.py")
        is_source = runner.cfg.filename and Path(runner.cfg.filename).resolve() == path.resolve()
        if is_main_process() and not is_source:
            with replacing(path) as partial:
                partial.write_text(runner.cfg.pretty_text, encoding="utf-8")

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        self.metrics = metrics

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # The log's history is pickled objects, and the log files have it too.
        hub = checkpoint["message_hub"]
        hub.update(log_scalars={}, resumed_keys=dict.fromkeys(hub["runtime_info"], True))
        checkpoint.update(description(runner.cfg, trained_classes(runner)), max_iters=runner.max_iters)

    def after_train(self, runner: Runner) -> None:
        if self.metrics is None and runner.val_loop is not None:  # resumed after the last epoch
            runner.val_loop.run()
        if is_main_process():
            if self.metrics is not None:
                write_json(Path(runner.work_dir, METRICS_FILE), self.metrics, indent=2)
            model = getattr(runner.model, "module", runner.model)
            save_model(Path(runner.work_dir, MODEL_FILE), model, runner.cfg, trained_classes(runner))
