"""mmengine's training loop, at the config's batch size on any number of processes."""

import math
import warnings
from typing import Any, Self

from mmdet.registry import DATASETS, RUNNERS
from mmengine.config import Config

from image_mask.engine.hooks import bare_model
from image_mask.engine.runner import SafeRunner
from image_mask.errors import UserError

NO_CHECKPOINT = (
    "A fine-tuning config starts from --cfg-options model.vlm.weights=PATH, and tests nothing.\n"
    "Score a tuned model with `arpgrounding eval clip:PATH`, or albef:PATH and so on."
)


@RUNNERS.register_module()
class TuningRunner(SafeRunner):
    """A step sees `images_per_step` images, in as many batches as it takes. `warm_up_steps` counts steps."""

    _train_dataloader: Any
    _val_dataloader: Any

    @classmethod
    def from_cfg(cls, cfg: Config) -> Self:
        """Checks the data before any weight is read."""
        if cfg.get("load_from"):
            raise UserError(NO_CHECKPOINT)
        pairs = DATASETS.build(cfg.train_dataloader.dataset)
        checks = DATASETS.build(cfg.val_dataloader.dataset, default_args=dict(corpus=pairs.corpus))
        runner = super().from_cfg(cfg)
        batch = cfg.train_dataloader.batch_size * runner.world_size
        batches = max(1, round(cfg.images_per_step / batch))
        sampler = dict(type="WholeStepsSampler", images_per_step=batches * batch)
        runner._train_dataloader = dict(cfg.train_dataloader, dataset=pairs, sampler=sampler)
        runner._val_dataloader = dict(cfg.val_dataloader, dataset=checks)
        runner.optim_wrapper = dict(cfg.optim_wrapper, accumulative_counts=batches)
        warm_up: Any = dict(
            type="LinearLR", start_factor=0.01, by_epoch=False, end=cfg.warm_up_steps * batches
        )
        runner.param_schedulers = [warm_up] * (warm_up["end"] > 1) + cfg.param_scheduler
        for dataset in (pairs, checks):
            dataset.pipeline.transforms += bare_model(runner).vlm.transforms()
        runner.logger.info(
            f"Training on {len(pairs):,} images, {batches * batch} a step in {batches} batches; "
            f"{pairs.distinct_texts:,} distinct texts, {pairs.parsed:,} newly parsed. {pairs.losses()} "
            f"Validating on {checks.summary}."
        )
        steps = cfg.train_cfg.max_epochs * math.ceil(len(pairs) / (batches * batch))
        if steps < cfg.warm_up_steps:
            runner.logger.warning(
                f"The run ends after {steps} steps, within its warm-up, and will hardly change the model. "
                "For so few images, lower images_per_step and warm_up_steps, and raise the learning rate."
            )
        # mmengine steps its schedules at every batch, and takes the first accumulated one for a mistake.
        warnings.filterwarnings("ignore", r"Detected call of `scheduler.step\(\)` before")
        return runner

    def test(self) -> dict:
        raise UserError(NO_CHECKPOINT)
