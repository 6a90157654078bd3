"""mmengine's Runner, able to run several processes on CPUs, with atomic saving and safe, strict loading."""

import itertools
import logging
import multiprocessing
import sys
from functools import partial, reduce
from pathlib import Path
from typing import Any

import mmdet
import mmengine
import torch
from mmengine.dist import broadcast, master_only
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from torch import nn

from image_mask.compat.distributed import join_on_cpus, wrap_on_cpus
from image_mask.compat.loading import weights_only
from image_mask.engine.checkpoints import latest_checkpoint, load_weights, read_checkpoint
from image_mask.engine.hooks import bare_model, trained_classes
from image_mask.engine.memory import reuse_freed_memory
from image_mask.engine.optim import has_bf16
from image_mask.errors import UserError
from image_mask.files import lack_of_room, replacing

# mmengine's remarks on its own internals, about which a user can do nothing.
NOISE = ('"FileClient"', '"HardDiskBackend"', "Distributed training is not used", "Hooks will be executed")
# What a resumed run must share with its checkpoint, which would overrule the one or be mixed with the other.
SETTINGS_OF_A_RUN = {
    "train_dataloader.dataset.indices": "subset",
    "randomness.seed": "seed",
    "model.masking": "masking",
    "model.loss": "loss",
    "optim_wrapper.optimizer": "optimizer or learning rate",
}


def _setting(cfg: Any, key: str) -> Any:
    return reduce(lambda part, name: (part or {}).get(name), key.split("."), cfg)


def _stop_if_disk_full(handler: logging.Handler, record: logging.LogRecord) -> None:
    """`logging` would print a traceback for each line, and go on."""
    if cause := lack_of_room(sys.exception()):
        raise cause
    logging.Handler.handleError(handler, record)


class SafeRunner(Runner):
    """Takes its first weights from `start`, as tensors and their source, and never opens `load_from`."""

    start: tuple[dict[str, torch.Tensor], str] | None = None
    new_classes = False
    model: Any
    _resume: bool
    _numbers = itertools.count(1)

    def __init__(self, *, experiment_name: str | None = None, **kwargs: Any) -> None:
        # mmengine finds a run's log by its name and second, so a quick second run would write to the first's.
        name = f"{experiment_name or 'run'}_{next(self._numbers)}"
        # Likewise its visualizer, by the name that mmdet gives it.
        if isinstance(visualizer := kwargs.get("visualizer"), dict):
            kwargs["visualizer"] = {key: value for key, value in visualizer.items() if key != "name"}
        super().__init__(experiment_name=name, **kwargs)

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        if not torch.cuda.is_available():
            reuse_freed_memory()
            if self.distributed:
                join_on_cpus()
        else:
            # cuDNN's attention plans anew for each shape, and sizes, prompts and box counts keep changing.
            torch.backends.cuda.enable_cudnn_sdp(False)
            if has_bf16() and _setting(self.cfg, "optim_wrapper.type") != "AmpOptimWrapper":
                # mmengine would score in fp16, in which a model that was trained in bf16 can overflow.
                torch.set_autocast_dtype("cuda", torch.bfloat16)
        # A progress bar's lock settles on Python's default, and mmengine warns when it sets the config's.
        multiprocessing.set_start_method(None, force=True)
        super().setup_env(env_cfg)

    def wrap_model(self, model_wrapper_cfg: dict[str, Any] | None, model: nn.Module) -> nn.Module:
        if self.distributed and not torch.cuda.is_available():
            return wrap_on_cpus(model, self.cfg.get("find_unused_parameters", False))
        return super().wrap_model(model_wrapper_cfg, model)

    def _log_env(self, env_cfg: dict[str, Any]) -> None:
        """One line, for mmengine's several hundred. `WriteRun` keeps the config."""
        device = (
            torch.cuda.get_device_name()
            if torch.cuda.is_available()
            else f"{torch.get_num_threads()} threads"
        )
        self.logger.info(
            f"torch {torch.__version__}, mmengine {mmengine.__version__}, mmdet {mmdet.__version__}; "
            f"{self.world_size} x {device}; seed {self.seed}; work directory {self.work_dir}"
        )

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        logger.addFilter(lambda record: not str(record.msg).startswith(NOISE))
        for handler in logger.handlers:
            vars(handler)["handleError"] = partial(_stop_if_disk_full, handler)
        return logger

    def dump_config(self) -> None:
        """Not yet: a resumed run that is then refused must leave the first run's config as it was."""

    def _init_model_weights(self) -> None:
        if self._resume:
            return
        if self.start is None or self.new_classes:  # else every weight is about to be replaced
            with weights_only("The checkpoint in the model's init_cfg"):
                super()._init_model_weights()

    def load_or_resume(self) -> None:
        if self._resume:
            self.resume(self._load_from)
        elif self.start is not None:
            (weights, source), self.start = self.start, None
            load_weights(bare_model(self), weights, source, self.new_classes)
            self.logger.info(f"Loaded {source}")
            for tensor in self.model.state_dict().values():
                broadcast(tensor)  # what was not in the file

    @master_only
    def save_checkpoint(self, out_dir: str, filename: str, *args: Any, **kwargs: Any) -> None:
        with replacing(Path(out_dir, filename)) as path:
            super().save_checkpoint(out_dir, path.name, *args, **kwargs)

    def load_checkpoint(self, filename: str, map_location: Any = "cpu", **_: Any) -> dict[str, Any]:
        checkpoint = read_checkpoint(filename)
        # `resume` would run this entry as Python.
        checkpoint.get("meta", {}).pop("config", None)
        self._require_same_run(checkpoint, filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint)
        load_weights(bare_model(self), checkpoint["state_dict"], filename)
        return checkpoint

    def _require_same_run(self, checkpoint: dict[str, Any], filename: str) -> None:
        if checkpoint.get("classes") != trained_classes(self):
            raise UserError(f"{filename}: was trained on other classes. Resume with the same --data.")
        for key, name in SETTINGS_OF_A_RUN.items():
            if _setting(checkpoint["config"], key) != _setting(self.cfg.to_dict(), key):
                raise UserError(
                    f"{filename}: was trained with another {name}. Resume with the same options, or with "
                    "the config.py beside it."
                )
        if checkpoint["max_iters"] != self.max_iters:
            raise UserError(
                f"{filename}: belongs to a run of {checkpoint['max_iters']} steps, and this one has "
                f"{self.max_iters}. Resume with the same data, epochs, batch size and number of processes."
            )

    def test_on(self, dataloader: dict[str, Any], evaluator: dict[str, Any]) -> dict[str, float]:
        """`test` on other data than the config's. The model stays loaded from one call to the next."""
        self._test_dataloader, self._test_evaluator, self._test_loop = (
            dataloader,
            evaluator,
            self.cfg.test_cfg,
        )
        return self.test()

    def train(self) -> nn.Module:
        # Without a checkpoint of its own, a run starts afresh; mmengine would resume from `load_from`.
        last = latest_checkpoint(Path(self.work_dir))
        self._resume, self._load_from = self._resume and last is not None, str(last)
        return super().train()
