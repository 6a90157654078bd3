import json

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from image_mask.data.dataset import FolderDataset
from image_mask.errors import UserError
from image_mask.evaluation.coco import FolderCocoMetric

SUMMARY = [f"coco/bbox_mAP{suffix}" for suffix in ("", "_50", "_75", "_s", "_m", "_l")]
BOX, FAR_BOX = [10, 10, 50, 50], [100, 100, 140, 140]


def thing(box, label=0, ignore=0, crowd=False):
    return {"bbox": box, "bbox_label": label, "ignore_flag": ignore, "iscrowd": crowd}


def sample(instances, boxes, scores=None, labels=None, img_id=0):
    found = {
        "bboxes": torch.tensor(np.reshape(boxes, (-1, 4)), dtype=torch.float32),
        "scores": torch.linspace(0.9, 0.1, len(boxes)) if scores is None else torch.tensor(scores),
        "labels": torch.zeros(len(boxes), dtype=torch.long) if labels is None else torch.tensor(labels),
    }
    return {"img_id": img_id, "instances": instances, "pred_instances": found}


def score(samples, meta=None, size=None, **options):
    metric = FolderCocoMetric(**options)
    metric.dataset_meta = meta or {"classes": ("cat", "dog")}
    metric.process(None, samples)
    return metric.evaluate(size or len(samples))


def test_equals_pycocotools_on_the_datas_own_file(shared_data, tmp_path, capsys):
    dataset, rng, samples = FolderDataset(shared_data / "tiny_coco", "val"), np.random.default_rng(0), []
    for info in map(dataset.get_data_info, range(len(dataset))):
        guesses = [*info["instances"] * 2, thing(BOX)]
        boxes = np.array([guess["bbox"] for guess in guesses], dtype=float)
        boxes += rng.normal(0, 0.08, boxes.shape) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        labels = [guess["bbox_label"] if rng.random() < 0.8 else rng.integers(80) for guess in guesses]
        samples.append(sample(info["instances"], boxes, rng.random(len(boxes)), labels, info["img_id"]))
    ours = score(samples, dataset.metainfo, outfile=tmp_path / "found.json")
    assert capsys.readouterr().out == ""

    truth = COCO(shared_data / "tiny_coco" / "annotations" / "instances_val2017.json")
    theirs = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "bbox")
    theirs.evaluate()
    theirs.accumulate()
    theirs.summarize()
    assert 0.2 < ours["coco/bbox_mAP"] < 0.7
    assert [ours[key] for key in SUMMARY] == pytest.approx(theirs.stats[:6], abs=1e-9)
    judged, objects = [], 0  # (score, is right) at IoU 0.5, by pycocotools' matches
    for cell in theirs.evalImgs:
        if cell and cell["aRng"] == theirs.params.areaRng[0]:
            rows = zip(cell["dtScores"], cell["dtMatches"][0], cell["dtIgnore"][0], strict=True)
            judged += [(value, match > 0) for value, match, ignored in rows if not ignored]
            objects += np.sum(cell["gtIgnore"] == 0)

    def f1(threshold):
        kept = [right for value, right in judged if value >= threshold]
        return 2 * sum(kept) / (len(kept) + objects)

    assert ours["coco/best_f1_threshold"] == max((value for value, _ in judged), key=f1)
    by_class = theirs.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    names = [category["name"] for category in truth.loadCats(theirs.params.catIds)]
    expected = {f"coco/bbox_AP/{name}": ap for name, ap in zip(names, by_class, strict=True) if ap >= 0}
    assert {key: ours[key] for key in ours if "AP/" in key} == pytest.approx(expected)


def test_a_perfect_first_object_scores_one():
    scores = score([sample([thing(BOX)], [BOX])])
    expected = dict(zip(SUMMARY, [1, 1, 1, -1, 1, -1], strict=True)) | {"coco/bbox_AP/cat": 1}
    assert scores.pop("coco/best_f1_threshold") == pytest.approx(0.9)
    assert scores == pytest.approx(expected)


def test_no_detections_and_no_objects():
    assert score([sample([thing(BOX)], [])])["coco/bbox_mAP"] == 0
    assert score([sample([], [BOX])]) == dict.fromkeys(SUMMARY, -1)


def test_a_detection_on_a_negative_counts_against():
    samples = [sample([], [BOX], [0.9]), sample([thing(BOX)], [BOX], [0.5])]
    assert score(samples)["coco/bbox_mAP"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("crowd", "guess", "ap"),
    [(False, FAR_BOX, 1), (False, [100, 100, 110, 110], 0.5), (True, [100, 100, 110, 110], 1)],
)
def test_a_difficult_object_excuses_its_match_and_a_crowd_its_parts(crowd, guess, ap):
    truth = [thing(BOX), thing(FAR_BOX, ignore=1, crowd=crowd)]
    assert score([sample(truth, [guess, BOX])])["coco/bbox_mAP"] == pytest.approx(ap)


def test_excused_detections_do_not_move_the_threshold():
    truth = [thing(BOX), thing([200, 200, 240, 240]), thing(FAR_BOX, ignore=1, crowd=True)]
    boxes = [BOX, *[[100, 100, 110, 110]] * 6, [200, 200, 240, 240]]
    assert score([sample(truth, boxes)])["coco/best_f1_threshold"] == pytest.approx(0.1)


@pytest.mark.parametrize(("cap", "ap"), [(100, 51 / 101), (300, 1)])
def test_the_cap_holds_for_overall_and_class_ap(cap, ap):
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(200)]
    scores = score([sample([thing(box) for box in boxes], boxes)], max_detections=cap)
    assert scores["coco/bbox_mAP"] == scores["coco/bbox_AP/cat"] == pytest.approx(ap)


def test_the_samplers_padding_is_cut_off():
    samples = [sample([thing(BOX)], [BOX]), sample([], []), sample([thing(BOX)], [])]
    assert score(samples, size=2)["coco/bbox_mAP"] == pytest.approx(1)


def test_the_results_file_has_the_datas_ids(tmp_path):
    meta = {"classes": ("cat", "dog"), "category_ids": (7, None)}
    found = sample([], [BOX, FAR_BOX], [0.5, 0.25], [0, 1], img_id="a")
    score([found], meta, outfile=tmp_path / "found.json")
    assert [path.name for path in tmp_path.iterdir()] == ["found.json"]
    assert json.loads((tmp_path / "found.json").read_text()) == [
        {"image_id": "a", "category_id": 7, "bbox": [10, 10, 40, 40], "score": 0.5},
        {"image_id": "a", "category_id": 8, "bbox": [100, 100, 40, 40], "score": 0.25},
    ]


def test_a_pipeline_without_instances_is_explained():
    with pytest.raises(UserError, match="'instances' among the meta_keys"):
        score([{"pred_instances": {}}])
