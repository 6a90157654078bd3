import json

import pytest

from image_mask.data.folder import read_folder, survey_folder
from image_mask.errors import UserError

BOX = [10, 5, 30, 35]


def record(*instances, name="a.jpg"):
    return {"filename": name, "width": 64, "height": 48, "detection": {"instances": list(instances)}}


@pytest.fixture
def write_odvg(tmp_path, write_image):
    def write(*records, file="train.jsonl"):
        write_image(tmp_path / "images" / "a.jpg")
        (tmp_path / file).write_text("".join(f"{json.dumps(each)}\n" for each in records))
        return tmp_path

    return write


def test_the_sample_has_no_images_and_a_label_map_that_disagrees(shared_data):
    survey = survey_folder(shared_data / "odvg" / "chest_xray")
    assert (len(survey.image_faults), survey.annotation_faults) == (200, [])
    assert [problem.record for problem in survey.folder.problems] == [
        f"label {n}" for n in (7, *range(9, 14))
    ]
    assert "'pleural effusion' here, but 'other lesion'" in survey.folder.problems[1].cause
    assert (len(survey.folder.classes), survey.folder.classes[9]) == (14, "other lesion")


def test_the_label_map_names_boxes_without_a_category(write_odvg):
    root = write_odvg(record({"bbox": BOX, "label": 1}, {"bbox": [1, 2, 9, 9], "category": "owl"}))
    (root / "label_map.json").write_text('{"0": "cat", "1": "dog"}')
    folder = read_folder(root)
    assert list(folder.box_counts("train").items()) == [("cat", 0), ("dog", 1), ("owl", 1)]
    assert folder.splits["train"][0].boxes.tolist() == [BOX, [1, 2, 9, 9]]


def test_odvg_for_training_with_coco_for_validation(write_odvg, write_coco):
    write_coco("instances_val.json", "val")
    root = write_odvg(record({"bbox": BOX, "label": 0, "category": "dog"}), file="instances_train_od.json")
    folder = read_folder(root)
    assert [folder.box_counts(split) for split in folder.splits] == [
        {"cat": 0, "dog": 1},
        {"cat": 2, "dog": 2},
    ]


def test_a_repeated_image_is_merged(write_odvg):
    cat, dog = ({"bbox": BOX, "category": name} for name in ("cat", "dog"))
    folder = read_folder(write_odvg(record(cat), record(cat, dog)))
    assert (folder.box_counts("train"), folder.problems[0].record) == ({"cat": 1, "dog": 1}, "line 2")


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (record({"bbox": BOX, "label": 4}), "line 2, box 1: has no category, and no label map names label 4"),
        (record({"bbox": [1], "category": "cat"}), r"line 2, box 1: bbox is \[1\]"),
        ({"filename": "a.jpg", "grounding": {"regions": []}}, "line 2: is a grounding record"),
        ([], "line 2: has no 'detection'"),
    ],
)
def test_broken_records_are_named(write_odvg, broken, message):
    with pytest.raises(UserError, match=message):
        read_folder(write_odvg(record(), broken))
