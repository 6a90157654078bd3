"""Batch norms record the statistics of masked features, and are then tested on whole ones."""

import copy
import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.dist import all_reduce
from mmengine.hooks import Hook
from mmengine.runner import Runner, set_random_seed
from torch.nn.modules.batchnorm import _BatchNorm

from image_mask.engine.hooks import bare_model

NORM_BATCHES = 50


@contextmanager
def own_random_numbers(seed: int) -> Iterator[None]:
    """What is drawn inside depends on `seed` alone, and changes nothing that is drawn afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng():
            set_random_seed(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def training_batches(loader: Any, count: int) -> Iterator[dict[str, Any]]:
    """Random batches, at most an epoch's. Not by iterating `loader`, which may be in the middle of a pass."""
    size, order = getattr(loader.batch_sampler, "batch_size", 1), np.random.permutation(len(loader.dataset))
    dataset = copy.copy(loader.dataset)
    if hasattr(dataset, "pipeline"):  # a mosaic remembers images, which training would then be shown
        dataset.pipeline = copy.deepcopy(dataset.pipeline)
    for indices in np.resize(order, (min(count, max(1, len(order) // size)), size)):
        yield loader.collate_fn([dataset[index] for index in indices.tolist()])


@torch.no_grad()
def measure_norms(model: Any, batches: Iterable[dict[str, Any]]) -> None:
    """Set each learning batch norm's statistics to their mean over `batches`, with no masks or dropout."""
    was_training = model.training
    model.train()
    momenta = {
        norm: norm.momentum
        for norm in model.modules()
        if isinstance(norm, _BatchNorm) and norm.training and norm.track_running_stats
    }
    model.eval()
    for index, batch in enumerate(batches if momenta else ()):
        for norm in momenta:
            norm.train().momentum = 1 / (index + 1)
        model(**model.data_preprocessor(batch, True), mode="tensor")
    for norm, momentum in momenta.items():
        norm.momentum = momentum
        for statistic in (norm.running_mean, norm.running_var):
            all_reduce(statistic, "mean")
    model.train(was_training)


@HOOKS.register_module()
class MeasureNormsUnmasked(Hook):
    """Before a model is validated or saved for good, measures its batch norms on unmasked training batches.

    Also without masking: recorded statistics lag behind the weights, and a baseline must not pay for that
    alone. The config's `norm_batches` says on how many, and 0 keeps what was recorded.
    """

    priority = "LOW"  # after a moving average of the weights has been put in place
    measured_at: int | None = None

    def before_val_epoch(self, runner: Runner) -> None:
        model = bare_model(runner)
        count = runner.cfg.get("norm_batches", NORM_BATCHES)
        has_norms = any(isinstance(module, _BatchNorm) for module in model.modules())
        if count and has_norms and self.measured_at != runner.iter:
            with own_random_numbers(runner.seed + runner.rank):
                measure_norms(model, training_batches(runner.train_dataloader, count))
            self.measured_at = runner.iter

    after_train = before_val_epoch
