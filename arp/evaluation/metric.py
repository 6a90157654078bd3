"""The paper's metric and the pointing game, as an mmengine metric, and the hook that saves its figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS, METRICS
from mmengine.dist import is_main_process
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.runner import Runner

from arp.benchmark.records import SPLITS, Photo
from arp.evaluation.analyses import accuracies, failure_counts
from arp.evaluation.journal import METRICS_FILE, Journal, pack_grid
from arp.evaluation.scoring import answer_by_boxes, answer_by_heatmaps
from image_mask.formats import METRICS as METRICS_FORMAT


def score_photo(photo: Photo, output: dict[str, Any]) -> dict[str, Any]:
    """A line of the journal, from what the model's `test_step` gave for `photo`."""
    assert photo.size is not None
    size, answers = (int(photo.size[0]), int(photo.size[1])), []
    rows = {phrase: row for row, phrase in enumerate(photo.phrases)}
    for question in photo.questions:
        asked = [rows[phrase] for phrase in question.phrases]
        if "boxes" in output:
            result = answer_by_boxes(question, [output["boxes"][row] for row in asked])
        else:
            result = answer_by_heatmaps(question, output["heatmaps"].numpy()[asked], size)
        answers.append(vars(question) | result)
    paired = [
        phrase for question in photo.questions if question.task in SPLITS for phrase in question.phrases
    ]
    grids = {
        phrase: pack_grid(output["grids"][rows[phrase]].numpy()) for phrase in paired if "grids" in output
    }
    return dict(image=photo.name, path=str(photo.path), size=size, answers=answers, grids=grids)


@METRICS.register_module()
class GroundingMetric(BaseMetric):
    """Each accuracy NAME in per cent, with `NAME_low`, `NAME_high` and `NAME_count`.

    Answers go to a journal in `folder`, which all processes share, and the figures cover all that it holds.
    """

    default_prefix = "arp"

    def __init__(self, folder: str, **kwargs: Any) -> None:
        # "gpu" gathers through the process group, on CPUs too. "cpu" would write into the current folder.
        super().__init__(collect_device="gpu", **kwargs)
        self.journal = Journal(Path(folder))

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        self.journal.append(map(score_photo, data_batch["photo"], data_samples, strict=True))
        self.results += [photo.name for photo in data_batch["photo"]]

    def compute_metrics(self, results: list[str]) -> dict[str, float]:
        self.journal.merge()
        answers = self.journal.answers()
        figures: dict[str, float] = dict(failure_counts(answers))
        for name, estimate in accuracies(answers).items():
            figures.update(zip((name, f"{name}_low", f"{name}_high", f"{name}_count"), estimate, strict=True))
        return figures


@HOOKS.register_module()
class WriteMetrics(Hook):
    """Writes metrics.json, with how much of the benchmark its figures cover. It marks a finished run."""

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if is_main_process():
            run = Journal(Path(runner.work_dir)).description()
            metrics.update({f"arp/{key}": run[key] for key in ("images", "images_left_out", "phrases_cut")})
            METRICS_FORMAT.write(Path(runner.work_dir, METRICS_FILE), metrics)
