"""What a training run leaves in its work directory."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from image_mask.engine.checkpoints import MODEL_FILE, description, read_checkpoint, save_model
from image_mask.engine.hooks import bare_model, trained_classes
from image_mask.errors import UserError
from image_mask.files import replacing
from image_mask.formats import METRICS, SUBSET

METRICS_FILE = "metrics.json"
SUBSET_FILE = "subset.json"
BEST_FILE = "best.pth"


class WriteRun(Hook):
    """Writes the config as run, and at the end the model and its validation figures.

    The model has the last weights, or those with the highest value of the config's `keep_best` metric.

    Args:
        subset: The summary of the drawn training images, if they were drawn.
    """

    priority = "LOWEST"

    def __init__(self, subset: dict[str, Any] | None = None) -> None:
        self.subset = subset
        self.metrics: dict[str, float] | None = None

    def before_train(self, runner: Runner) -> None:
        if not is_main_process():
            return
        work_dir = Path(runner.work_dir)
        config = work_dir / "config.py"
        if not (runner.cfg.filename and Path(runner.cfg.filename).resolve() == config.resolve()):
            with replacing(config) as partial:
                formatted = Config(runner.cfg.to_dict(), format_python_code=True)
                partial.write_text(formatted.pretty_text, encoding="utf-8")
        if self.subset is not None:
            SUBSET.write(work_dir / SUBSET_FILE, self.subset)
        if not runner.iter:  # it would be that of a run that was killed before its first checkpoint
            (work_dir / BEST_FILE).unlink(missing_ok=True)
        elif runner.cfg.get("keep_best"):
            kept = [path for path in (work_dir / BEST_FILE, work_dir / MODEL_FILE) if path.exists()]
            self.metrics = read_checkpoint(kept[0])["metrics"] if kept else None

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if not (name := runner.cfg.get("keep_best")):
            self.metrics = metrics
        elif name not in metrics:
            raise UserError(f"keep_best is {name!r}, but the metrics are {', '.join(metrics)}.")
        elif self.metrics is None or metrics[name] > self.metrics[name]:
            self.metrics = metrics
            self._save(runner, BEST_FILE)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        # The log's history is pickled objects, and the log files have it too.
        hub = checkpoint["message_hub"]
        facts = {
            key: value.item() if isinstance(value, np.generic) else value
            for key, value in hub["runtime_info"].items()
        }
        hub.update(log_scalars={}, runtime_info=facts, resumed_keys=dict.fromkeys(facts, True))
        checkpoint.update(description(runner.cfg, trained_classes(runner)), max_iters=runner.max_iters)

    def after_train(self, runner: Runner) -> None:
        if not is_main_process():
            return
        best = Path(runner.work_dir, BEST_FILE)
        if self.metrics is not None:
            METRICS.write(best.with_name(METRICS_FILE), self.metrics)
        if not (runner.cfg.get("keep_best") and self.metrics):
            self._save(runner, MODEL_FILE)
        elif best.exists():  # else an earlier run to the end has renamed it
            best.replace(best.with_name(MODEL_FILE))

    def _save(self, runner: Runner, name: str) -> None:
        if is_main_process():
            threshold = (self.metrics or {}).get("coco/best_f1_threshold")
            save_model(
                Path(runner.work_dir, name),
                bare_model(runner),
                **description(runner.cfg, trained_classes(runner)),
                metrics={key: float(value) for key, value in (self.metrics or {}).items()},
                thresholds=None if threshold is None else {"score": threshold},
            )
