"""`train` and `score`: from a config to a work directory."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from mmdet.registry import RUNNERS
from mmengine.config import Config
from mmengine.dist import is_main_process

from image_mask.data.folder import DataFolder, Problem, cached_folder
from image_mask.data.records import first_few
from image_mask.data.subsets import draw_subset
from image_mask.engine.checkpoints import MODEL_FILE, latest_checkpoint, read_checkpoint
from image_mask.engine.config import detector_type, fit_schedule, set_class_count, take_architecture
from image_mask.engine.hooks import (
    CheckClassNames,
    RepeatValidation,
    SeedEachEpoch,
    SkipTrainedBatches,
    StopIfNotFinite,
)
from image_mask.engine.memory import CheckMemory
from image_mask.engine.norms import MeasureNormsUnmasked
from image_mask.engine.outputs import METRICS_FILE, SUBSET_FILE, WriteRun
from image_mask.engine.runner import SafeRunner
from image_mask.errors import UserError
from image_mask.evaluation.odinw_sets import sets_in
from image_mask.files import naming_full_disk, remove_partial_files, replacing, require_outside, unwritable
from image_mask.formats import METRICS
from image_mask.pictures.predictions import DrawPredictions
from image_mask.weights import StoredModel, open_model


def train(
    cfg: Config, epochs: int | None = None, shots: int | None = None, fraction: float | None = None
) -> dict[str, float] | None:
    """Trains into `cfg.work_dir`, from `cfg.load_from` if set, and returns the model's validation figures."""
    work_dir = Path(cfg.work_dir)
    folder = _data_folder(cfg, "train", work_dir)
    _require_no_other_run(cfg)
    start = open_weights(cfg, cfg.load_from) if cfg.get("load_from") else None
    images, closed_set, summary = 0, False, None
    if folder is not None:
        dataset = cfg.train_dataloader.dataset
        closed_set = set_class_count(cfg, len(dataset.get("classes") or folder.classes))
        samples = folder.splits[dataset.split]
        if shots or fraction:
            seed = cfg.get("randomness", {}).get("seed") or 0
            subset = draw_subset(samples, folder.classes, shots=shots, fraction=fraction, seed=seed)
            dataset.indices, summary = list(subset.indices), subset.summary(folder.root)
        indices = dataset.get("indices") or len(samples)
        images = indices if isinstance(indices, int) else len(indices)
    elif shots or fraction or cfg.get("train_steps"):
        raise UserError("--shots, --fraction and train_steps need --data, or a FolderDataset in the config.")
    batch = cfg.train_dataloader.batch_size * int(os.environ.get("WORLD_SIZE", 1))
    fit_schedule(cfg, max(1, math.ceil(images / batch)), epochs, torch.cuda.is_available())
    checkpoints = cfg.get("default_hooks", {}).get("checkpoint") or {}
    if checkpoints.get("max_keep_ckpts") == 1:  # mmengine deletes the oldest before it writes the next
        checkpoints["max_keep_ckpts"] = 2
    with open_runner(cfg, folder) as runner:
        _require_no_other_run(cfg)  # one may have ended here before this one had the lock
        if summary:
            runner.logger.info(f"Training on {images} images, which {SUBSET_FILE} lists with their counts")
        if start is not None:
            runner.start, runner.new_classes = (start.state_dict, start.source), closed_set
            del start
        written = WriteRun(summary)
        guards = CheckClassNames(), SeedEachEpoch(), SkipTrainedBatches(), StopIfNotFinite()
        for hook in (*guards, MeasureNormsUnmasked(), written, RepeatValidation()):
            runner.register_hook(hook)
        if not torch.cuda.is_available() and "runner_type" not in cfg:  # it measures a detector
            runner.register_hook(CheckMemory())
        runner.train()
    return written.metrics


def score(cfg: Config, model: str, show_dir: Path | None = None) -> dict[str, float]:
    """Scores the weights of `model` on the test split, or on val where there is none, into `cfg.work_dir`."""
    work_dir = Path(cfg.work_dir)
    folder = _data_folder(cfg, "test", work_dir, show_dir)
    stored = open_weights(cfg, model)
    if folder is not None and stored.classes and set_class_count(cfg, len(stored.classes)):
        cfg.test_dataloader.dataset.classes = stored.classes  # a closed set: labels keep their trained order
    if isinstance(cfg.test_evaluator, dict) and cfg.test_evaluator["type"] == "FolderCocoMetric":
        cfg.test_evaluator.setdefault("outfile", str(work_dir / "predictions.json"))
    cfg.resume = False
    with open_runner(cfg, folder) as runner:
        runner.start = stored.state_dict, stored.source
        if folder is not None:
            dataset = runner.test_dataloader.dataset
            runner.logger.info(f"Scoring the {dataset.split} split: {len(dataset)} images")
        if show_dir is not None:
            runner.register_hook(DrawPredictions(show_dir))
        metrics = runner.test()
        if is_main_process():
            METRICS.write(work_dir / METRICS_FILE, metrics)
    return metrics


def open_weights(cfg: Config, source: str) -> StoredModel:
    """Reads `source`, and brings into `cfg` what belongs with those weights."""
    if (wanted := detector_type(cfg)) not in ("FastGroundingDINO", "YOLOWorld"):
        checkpoint = read_checkpoint(source)
        return StoredModel(cfg, checkpoint["state_dict"], checkpoint.get("classes"), source=source)
    stored = open_model(source)
    architecture = stored.detector_config()
    if architecture.type != wanted:
        raise UserError(f"{source}: is a {architecture.type}, and this config's model is a {wanted}.")
    aliases = [dict(model.language_model.get("aliases", ())) for model in (architecture, cfg.model)]
    if cfg.get("architecture_from_weights"):
        take_architecture(cfg, architecture)
    cfg.model.language_model.aliases = list((aliases[0] | aliases[1]).items())
    return stored


def holds_run(work_dir: Path) -> bool:
    return (work_dir / MODEL_FILE).exists() or latest_checkpoint(work_dir) is not None


def _require_no_other_run(cfg: Config) -> None:
    work_dir = Path(cfg.work_dir)
    if holds_run(work_dir) and not (cfg.get("resume") and latest_checkpoint(work_dir)):
        advice = "Add --resume to go on with it, or choose" if latest_checkpoint(work_dir) else "Choose"
        raise UserError(f"{work_dir}: holds a run already. {advice} another --work-dir.")


def is_first_rank() -> bool:
    """Known before the processes have joined their group."""
    return os.environ.get("RANK", "0") == "0"


def _data_folder(cfg: Config, split: str, *outputs: Path | None) -> DataFolder | None:
    """Checks the data before anything is built or written. None if the config has a dataset of its own."""
    if cfg.get(f"{split}_dataloader") is None:
        raise UserError(f"{cfg.filename}: has no {split}_dataloader.")
    dataset = cfg[f"{split}_dataloader"].dataset
    is_folder = dataset.type == "FolderDataset"
    if is_folder or ("runner_type" in cfg and dataset.get("data_root")):
        for output in filter(None, outputs):
            require_outside(Path(dataset.data_root).expanduser(), output)
    if not is_folder:
        return None
    try:
        return cached_folder(dataset.data_root, check_images=is_first_rank(), for_training=split == "train")
    except UserError:
        if sets_in(Path(dataset.data_root)):
            advice = "Score them with `test --benchmark odinw13 odinw35`."
            raise UserError(f"{dataset.data_root}: holds ODinW's sets. {advice}") from None
        raise


@contextmanager
def exclusive(work_dir: Path) -> Iterator[None]:
    """Within this, no other run uses `work_dir`. The system frees the lock of a killed process."""
    lock = FileLock(work_dir / ".lock", blocking=False)
    try:
        if is_first_rank():
            work_dir.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            remove_partial_files(work_dir)
    except Timeout:
        raise UserError(f"{work_dir}: another run is using it. Choose another --work-dir.") from None
    except OSError as error:
        raise unwritable(work_dir, error) from None
    try:
        with naming_full_disk(work_dir):
            yield
    finally:
        lock.release()


@contextmanager
def open_runner(cfg: Config, folder: DataFolder | None) -> Iterator[SafeRunner]:
    """A runner that has its work directory to itself."""
    try:
        with exclusive(Path(cfg.work_dir)):
            runner = (RUNNERS.get(cfg.runner_type) if "runner_type" in cfg else SafeRunner).from_cfg(cfg)
            if folder is not None and is_main_process():
                _log_data(runner, folder)
            yield runner
    except torch.OutOfMemoryError:
        raise UserError(
            "Too little GPU memory. Try --amp, a smaller train_dataloader.batch_size, or "
            "--cfg-options model.backbone.with_cp=True model.encoder.with_cp=True."
        ) from None


def _log_data(runner: SafeRunner, folder: DataFolder) -> None:
    splits = (
        f"{name} {len(samples)} images, {sum(folder.box_counts(name).values())} boxes"
        for name, samples in folder.splits.items()
    )
    runner.logger.info(f"{folder.root}: {len(folder.classes)} classes; {'; '.join(splits)}")
    log_problems(runner, folder.problems)


def log_problems(runner: SafeRunner, problems: list[Problem]) -> None:
    if problems and is_main_process():
        listing = Path(runner.work_dir, "data_problems.txt")
        with replacing(listing) as partial:
            partial.write_text("".join(f"{problem}\n" for problem in problems), encoding="utf-8")
        runner.logger.warning(f"Notes on the data, all listed in {listing}:{first_few(problems)}")
