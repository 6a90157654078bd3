"""Finds a config, and applies the command line's choices to it."""

import difflib
import math
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from image_mask.errors import UserError

STEPS_BETWEEN_CHECKPOINTS = 50
GPU_SPEEDUP = 10  # assumed, so that checkpoints take as small a share of a GPU's time as of a CPU's


def shipped_configs() -> dict[str, Path]:
    paths = Path(str(files("image_mask.configs"))).rglob("*.py")
    return {path.stem: path for path in sorted(paths) if "_" not in (path.name[0], path.parent.name[0])}


def load_config(name: str, options: dict[str, Any] | None = None) -> Config:
    """`name` is a path, or the name of a shipped config. `options` maps dotted keys to new values."""
    path, shipped = Path(name), shipped_configs()
    if not path.is_file():
        if (key := name.removeprefix("configs/").removesuffix(".py")) not in shipped:
            close = difflib.get_close_matches(path.stem, shipped)
            hint = f"Did you mean {' or '.join(close)}?" if close else f"Shipped: {', '.join(shipped)}."
            raise UserError(f"{name}: no such config file, and no shipped config of that name.\n{hint}")
        path = shipped[key]
    if path.suffix == ".pth":
        raise UserError(f"{name}: is a model. Name its config first, such as the config.py of its run.")
    try:
        cfg = Config.fromfile(path)
        # Formatting costs half a second each time that mmengine prints the config, as at every checkpoint.
        # `fromfile` has an argument for this, but heeds it only in a lazy-import config.
        vars(cfg)["_format_python_code"] = False
        if options:
            cfg.merge_from_dict(options | {"overrides": list(options.items())})
    except Exception as error:  # a config is Python, and may raise anything
        raise UserError(f"{name}: cannot be read as a config ({type(error).__name__}: {error})") from None
    if "model" not in cfg:
        raise UserError(f"{name}: has no `model`, so it is not a whole config.")
    return cfg


def shipped_config(name: str) -> Config:
    """By its path, as a file of that name in the current folder would come first."""
    return load_config(str(shipped_configs()[name]))


def nested_dicts(value: Any) -> Iterator[dict]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from nested_dicts(item)


def use_data(cfg: Config, root: str) -> None:
    """Point each split at the folder `root`. A stock mmdet config gets our dataset and metric for it."""
    for split in ("train", "val", "test"):
        if (loader := cfg.get(f"{split}_dataloader")) is None:
            continue
        if loader.dataset.type != "FolderDataset" and "runner_type" not in cfg:
            if "dataset" in loader.dataset or "datasets" in loader.dataset:
                raise UserError(
                    f"--data cannot replace a {loader.dataset.type}; use FolderDataset inside it."
                )
            loader.dataset = ConfigDict(
                type="FolderDataset",
                split=split,
                test_mode=split != "train",
                pipeline=loader.dataset.pipeline,
            )
            _adapt_pipeline(loader.dataset.pipeline, scored=split != "train")
            if split != "train":
                cfg[f"{split}_evaluator"] = dict(type="FolderCocoMetric")
        loader.dataset.data_root = str(Path(root).expanduser().resolve())


def _adapt_pipeline(pipeline: list[ConfigDict], scored: bool) -> None:
    for index, step in enumerate(pipeline):
        if step.type == "LoadImageFromFile":
            pipeline[index] = ConfigDict(type="LoadPhoto")
        elif step.type == "PackDetInputs" and scored:
            usual = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
            step.meta_keys = (*step.get("meta_keys", usual), "instances")


def closed_set_heads(cfg: Config) -> list[dict]:
    """An open-vocabulary detector has none: it has no `num_classes`."""
    return [part for part in nested_dicts(cfg.model) if "num_classes" in part]


def set_class_count(cfg: Config, count: int) -> bool:
    """Size a closed-set detector's heads. Returns whether it is one."""
    heads = closed_set_heads(cfg)
    for head in heads:
        head["num_classes"] = count
    return bool(heads)


def set_epochs(cfg: Config, epochs: int) -> None:
    """Stretch the schedules that count epochs, so that they keep their shape."""
    if "max_epochs" not in cfg.train_cfg:
        raise UserError("--epochs does not apply: this config counts iterations.")
    stretch = epochs / cfg.train_cfg.max_epochs
    for schedule in nested_dicts(cfg.get("param_scheduler")):
        if schedule.get("by_epoch", True):
            for key in schedule.keys() & {"begin", "end", "T_max"}:
                schedule[key] = math.ceil(schedule[key] * stretch)
            if "milestones" in schedule:
                schedule["milestones"] = [math.ceil(each * stretch) for each in schedule["milestones"]]
    cfg.train_cfg.max_epochs = epochs


def fit_schedule(cfg: Config, steps_per_epoch: int, epochs: int | None, on_gpu: bool = False) -> None:
    """A config's `train_steps` bounds the run's length on data of any size, unless `epochs` is given."""
    if bounds := cfg.get("train_steps"):
        steps = min(max(cfg.train_cfg.max_epochs * steps_per_epoch, bounds.least), bounds.most)
        epochs = epochs or max(1, round(steps / steps_per_epoch))
        spacing = math.ceil(STEPS_BETWEEN_CHECKPOINTS / steps_per_epoch)
        cfg.default_hooks.checkpoint.interval = spacing * (GPU_SPEEDUP if on_gpu else 1)
        cfg.train_cfg.val_interval = spacing * math.ceil(epochs / spacing / cfg.get("validations", 1))
    if epochs is not None:
        set_epochs(cfg, epochs)


def detector_type(cfg: Config) -> str:
    return cfg.model.get("detector", cfg.model.type)


def take_architecture(cfg: Config, architecture: ConfigDict) -> None:
    """Make `cfg.model` the detector that `architecture` describes, but for what `--cfg-options` has set."""
    if architecture.backbone.type != cfg.model.backbone.type:
        del cfg.model["backbone"]
    cfg.merge_from_dict({"model": {key: value for key, value in architecture.items() if key != "type"}})
    cfg.merge_from_dict({key: value for key, value in cfg.get("overrides", ()) if key.startswith("model.")})
