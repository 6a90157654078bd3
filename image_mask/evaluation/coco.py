"""COCO's box AP, from the samples' own ground truth. faster-coco-eval is pycocotools' method in C++."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from image_mask.errors import UserError
from image_mask.files import write_json

# pycocotools' value for an AP over no objects. Unlike NaN, it is valid JSON.
UNDEFINED = -1.0


class ImageResult(NamedTuple):
    """One image's ground truth, as `FolderDataset` gives it, and its N detections."""

    image_id: int | str
    instances: list[dict]
    boxes: np.ndarray  # (N, 4): x1, y1, x2, y2 in the original pixels
    scores: np.ndarray  # (N,)
    labels: np.ndarray  # (N,)


@METRICS.register_module()
class FolderCocoMetric(BaseMetric):
    """Reports `bbox_mAP`, `bbox_mAP_{50,75,s,m,l}` and, for each class with objects, `bbox_AP/NAME`.

    `best_f1_threshold` is the score from which detections give the best F1 at an IoU of 0.5.
    The pipeline's `PackDetInputs` must have `instances` among its `meta_keys`.

    Args:
        max_detections: How many detections count for each image and class, the best first.
        classwise: Whether to report the AP of each class.
        outfile: Where to write all detections as a COCO results file.
    """

    default_prefix = "coco"

    def __init__(
        self, max_detections: int = 100, classwise: bool = True, outfile: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if max_detections < 1:
            raise UserError(f"max_detections must be at least 1, not {max_detections}")
        self.max_detections = max_detections
        self.classwise = classwise
        self.outfile = outfile

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            if "instances" not in sample:
                raise UserError("FolderCocoMetric needs 'instances' among the meta_keys of PackDetInputs")
            found = sample["pred_instances"]
            boxes, scores = (found[key].detach().float().cpu().numpy() for key in ("bboxes", "scores"))
            labels = found["labels"].cpu().numpy()
            # A plain tuple, as mmengine rebuilds each result's type from one iterable.
            self.results.append((sample.get("img_id"), sample["instances"], boxes, scores, labels))

    def compute_metrics(self, results: list[tuple]) -> dict[str, float]:
        images = [ImageResult(*result) for result in results]
        classes = self.dataset_meta["classes"]
        if self.outfile is not None:
            own_ids = self.dataset_meta.get("category_ids", [None] * len(classes))
            write_results(Path(self.outfile), images, own_ids)
        overall, by_label = average_precision(images, self.max_detections)
        by_name = {f"bbox_AP/{classes[label]}": value for label, value in by_label.items()}
        return overall | by_name if self.classwise else overall


def average_precision(
    images: Sequence[ImageResult], max_detections: int = 100
) -> tuple[dict[str, float], dict[int, float]]:
    """COCO's six summary figures and the best threshold by name, and the AP of each label with objects."""
    truth = [
        {"image_id": index, **_true_object(instance)}
        for index, image in enumerate(images)
        for instance in image.instances
    ]
    # A class without objects has no AP, so its detections need no matching.
    labels = sorted({record["category_id"] for record in truth})
    found = [
        {**record, "area": record["bbox"][2] * record["bbox"][3]}
        for index, image in enumerate(images)
        for record in _detections(image, index)
    ]
    # Not loadRes, which fails on an empty list.
    indexed = _indexed(truth, len(images), labels), _indexed(found, len(images), labels)

    def evaluate(**params: Any) -> dict[str, Any]:
        evaluation = COCOeval_faster(*indexed, "bbox")
        vars(evaluation.params).update(params, maxDets=[max_detections])
        evaluation.evaluate()
        evaluation.accumulate()
        return evaluation.eval

    # Not summarize, whose first figure is fixed at 100 detections.
    # (IoU 0.5 to 0.95, recall, class, all/small/medium/large)
    precision = evaluate()["precision"][..., 0]
    overall = {
        "bbox_mAP": _mean(precision[..., 0]),
        "bbox_mAP_50": _mean(precision[0, ..., 0]),
        "bbox_mAP_75": _mean(precision[5, ..., 0]),
        "bbox_mAP_s": _mean(precision[..., 1]),
        "bbox_mAP_m": _mean(precision[..., 2]),
        "bbox_mAP_l": _mean(precision[..., 3]),
    }
    matched = evaluate(iouThrs=np.array([0.5]), areaRng=[[0, 1e10]], areaRngLbl=["all"])["matched"]
    overall |= _best_threshold(truth, found, matched)
    by_label = {label: _mean(precision[:, :, index, 0]) for index, label in enumerate(labels)}
    return overall, {label: value for label, value in by_label.items() if value != UNDEFINED}


def _best_threshold(truth: list[dict], found: list[dict], matched: Iterable[str]) -> dict[str, float]:
    """Nothing if no detection is right. `matched` has "DETECTION_OBJECT" pairs of ids, which count from 1."""
    counted = np.array([record["area"] >= 0 for record in truth], bool)
    detections, objects = np.array([pair.split("_") for pair in matched], int).reshape(-1, 2).T - 1
    right, judged = np.zeros(len(found), bool), np.ones(len(found), bool)
    right[detections] = judged[detections] = counted[objects]
    if not right.any():
        return {}
    scores, groups = np.unique([record["score"] for record in found], return_inverse=True)
    hits, guesses = (np.bincount(groups, each)[::-1].cumsum() for each in (right, judged))
    return {"best_f1_threshold": float(scores[::-1][np.argmax(hits / (guesses + counted.sum()))])}


def write_results(path: Path, images: Sequence[ImageResult], own_ids: Sequence[int | str | None]) -> None:
    """Classes for which the data has no id are numbered on from its highest, or from 1."""
    free_ids = itertools.count(max((own for own in own_ids if isinstance(own, int)), default=0) + 1)
    category_ids = [next(free_ids) if own is None else own for own in own_ids]
    records = [
        record | {"category_id": category_ids[record["category_id"]]}
        for image in images
        for record in _detections(image, image.image_id)
    ]
    write_json(path, records)


def _true_object(instance: dict) -> dict:
    x1, y1, x2, y2 = instance["bbox"]
    crowd = instance.get("iscrowd", instance["ignore_flag"])
    area = instance.get("area", (x2 - x1) * (y2 - y1))
    # pycocotools disregards an `ignore` field, but does ignore an object whose area is in no range.
    # Marking a difficult object as a crowd would also excuse every detection that lies inside it.
    return {
        "category_id": instance["bbox_label"],
        "bbox": [x1, y1, x2 - x1, y2 - y1],
        "area": -1 if instance["ignore_flag"] else area,
        "iscrowd": int(crowd),
    }


def _detections(image: ImageResult, image_id: int | str) -> list[dict]:
    rows = zip(image.boxes.tolist(), image.scores.tolist(), image.labels.tolist(), strict=True)
    return [
        {"image_id": image_id, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for (x1, y1, x2, y2), score, label in rows
    ]


def _indexed(annotations: list[dict], image_count: int, labels: list[int]) -> COCO:
    # From 1, as pycocotools takes a match with id 0 for a miss.
    for number, annotation in enumerate(annotations, start=1):
        annotation["id"] = number
    index = COCO()
    index.dataset = {
        "images": [{"id": image_id} for image_id in range(image_count)],
        "categories": [{"id": label} for label in labels],
        "annotations": annotations,
    }
    index.createIndex()
    return index


def _mean(precision: np.ndarray) -> float:
    defined = precision[precision > UNDEFINED]
    return float(defined.mean()) if defined.size else UNDEFINED
