"""Draws each image's detections while a model is scored."""

from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from image_mask.data.loading import read_image
from image_mask.files import replacing
from image_mask.pictures.boxes import draw_boxes

SHOWN_SCORE = 0.3


class DrawPredictions(Hook):
    """Writes each scored image into `folder`, with the detections that score at least `SHOWN_SCORE`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        dataset = runner.test_dataloader.dataset
        for offset, sample in enumerate(outputs):
            # Numbered, as two folders of one split may use the same file name.
            number = (
                batch_idx * runner.test_dataloader.batch_size + offset
            ) * runner.world_size + runner.rank
            if number >= len(dataset):  # a repeat that evens out the ranks
                continue
            found = sample.pred_instances[sample.pred_instances.scores >= SHOWN_SCORE].cpu()
            shown = found.bboxes.float().numpy(), found.scores.float().numpy(), found.labels.numpy()
            picture = draw_boxes(read_image(sample.img_path), *shown, dataset.metainfo["classes"])
            with replacing(self.folder / f"{number:04}_{Path(sample.img_path).stem}.jpg") as partial:
                picture.save(partial, quality=90)
