import json

import pytest

from image_mask.data.folder import read_folder
from image_mask.errors import UserError


def notes(folder):
    return "\n".join(map(str, folder.problems))


def test_official_layout_keeps_all_classes_crowds_and_negatives(shared_data):
    folder = read_folder(shared_data / "tiny_coco")
    assert (len(folder.classes), folder.category_ids["val"]["toothbrush"]) == (80, 90)
    for split, boxes, negatives in (("train", 470, 1), ("val", 382, 2)):
        samples = folder.splits[split]
        assert sum(len(sample.boxes) for sample in samples) == boxes
        assert sum(folder.box_counts(split).values()) == boxes - 5
        assert sum(len(sample.boxes) == 0 for sample in samples) == negatives


def test_roboflow_export_loses_only_its_dummy_parent(shared_data):
    folder = read_folder(shared_data / "chess_roboflow_coco", check_images=False)
    assert folder.classes[:2] == ("bishop", "black-bishop")
    counts = {split: sum(folder.box_counts(split).values()) for split in folder.splits}
    assert counts == {"train": 500, "val": 386, "test": 376}
    assert folder.problems == []


def test_classes_match_by_name_and_id_0_is_a_class(tmp_path, write_coco):
    write_coco()
    write_coco("valid/_annotations.coco.json", names=("dog", "cat"))
    folder = read_folder(tmp_path)
    sample = folder.splits["val"][0]
    assert folder.classes == ("cat", "dog")
    assert sample.path == tmp_path / "valid" / "0.jpg"
    assert sample.labels.tolist() == [1, 0]
    assert sample.boxes.tolist() == [[10, 5, 30, 35], [11, 5, 31, 35]]


@pytest.mark.parametrize("parent_first", [True, False])
def test_a_parent_named_like_a_class_gives_way_to_it(tmp_path, write_coco, parent_first):
    def add_parent(content):
        content["categories"][0]["supercategory"] = "cat"
        content["categories"].insert(1 - parent_first, {"id": 9, "name": "cat", "supercategory": "none"})

    write_coco(names=("cat",), edit=add_parent)
    assert read_folder(tmp_path).category_ids["train"] == {"cat": 0}


@pytest.mark.parametrize(
    ("file", "images", "prefix"),
    [
        ("annotations/instances_default.json", "images", ""),
        ("annotations/instances_default.json", "images/default", ""),
        ("annotations/instances_Train.json", "images/Train", ""),
        ("result.json", "images", "images\\"),
        ("result.json", "images", "../../label-studio/media/upload/1/"),
        ("train/labels.json", "train/data", ""),
        ("birds.json", "photos", ""),
        ("birds.json", ".", ""),
    ],
)
def test_single_file_exports(tmp_path, write_coco, file, images, prefix):
    def add_prefix(content):
        for image in content["images"]:
            image["file_name"] = prefix + image["file_name"]

    write_coco(file, images, edit=add_prefix)
    (tmp_path / "settings.json").write_text("// not JSON")
    paths = {sample.path for samples in read_folder(tmp_path).splits.values() for sample in samples}
    assert paths == {tmp_path / images / "0.jpg", tmp_path / images / "1.jpg"}


def test_a_missing_image_is_not_replaced_by_another_splits(tmp_path, write_coco):
    write_coco("annotations/instances_train.json", "images")
    write_coco("annotations/instances_val.json", "val")
    (tmp_path / "val" / "1.jpg").unlink()
    with pytest.raises(UserError, match=r"val.1\.jpg: no such image"):
        read_folder(tmp_path)


def test_two_files_for_one_split_are_refused(tmp_path, write_coco):
    write_coco("annotations/instances_train2014.json", "train2014")
    write_coco("annotations/instances_train2017.json", "train2017")
    with pytest.raises(UserError, match=r"2 COCO files could be the train split.*train2014.*train2017"):
        read_folder(tmp_path)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("annotations", {"bbox": [1, 2, 3]}, r"annotation 1: bbox is \[1, 2, 3\]"),
        ("annotations", {"bbox": [1, 2, 3, float("nan")]}, "annotation 1: a value of bbox is nan"),
        ("annotations", {"image_id": 7}, "annotation 1: image_id 7 is not among the images"),
        ("annotations", {"category_id": 7}, "annotation 1: category_id 7 is not among"),
        ("images", {"file_name": None}, "image 1: file_name is missing"),
        ("images", {"id": 0}, "image_id 0 stands for both 0.jpg and 1.jpg"),
        ("categories", {"id": 0}, "stands for both 'cat' and 'dog'"),
    ],
)
def test_broken_records_are_named(tmp_path, write_coco, key, change, message):
    write_coco(edit=lambda content: content[key][1].update(change))
    with pytest.raises(UserError, match=rf"_annotations\.coco\.json: .*{message}"):
        read_folder(tmp_path)


@pytest.mark.parametrize("text", ['{"images": [', "", "[]", "{}", '{"images": []}'])
def test_a_broken_split_is_not_passed_over(tmp_path, write_coco, text):
    write_coco()
    write_coco("valid/_annotations.coco.json").write_text(text)
    with pytest.raises(UserError, match=r"1 annotation error:\n.*valid._annotations"):
        read_folder(tmp_path)


def test_unambiguous_repeats_are_repaired_and_noted(tmp_path, write_coco):
    def repeat(content):
        content["images"].append(dict(content["images"][0]))
        content["images"][2]["id"] = content["images"][3]["id"] = 5
        del content["annotations"][4:]
        content["annotations"][1]["id"] = 0
        content["annotations"].append(dict(content["annotations"][3]))

    write_coco(count=4, edit=repeat)
    write_coco("valid/_annotations.coco.json")
    folder = read_folder(tmp_path)
    assert [(s.image_id, len(s.boxes)) for s in folder.splits["train"]] == [(0, 2), (1, 2), (5, 0), (6, 0)]
    for words in ("0.jpg is listed again", "3.jpg gets id 6", "repeat another's id", "3: is listed twice"):
        assert words in notes(folder)


def test_a_box_that_cvat_turned_becomes_the_box_around_it(tmp_path, write_coco):
    write_coco(count=1, edit=lambda content: content["annotations"][0].update(attributes={"rotation": 90.0}))
    assert read_folder(tmp_path).splits["train"][0].boxes.tolist() == [[5, 10, 35, 30], [11, 5, 31, 35]]


def test_corner_boxes_are_refused(tmp_path, write_coco):
    def to_corners(content):
        for annotation in content["annotations"]:
            annotation["bbox"] = [30, 20, 60, 45]

    write_coco(edit=to_corners)
    with pytest.raises(UserError, match=r"4 of 4 boxes leave their image.*\[x, y, width, height\]"):
        read_folder(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_and_numbers_as_text(tmp_path, write_coco, encoding):
    path = write_coco(names=("le café",))
    content = json.loads(path.read_text())
    content["annotations"][0].update(image_id="0", category_id=0.0, bbox=["1", "2", "3.5", "4"], iscrowd="0")
    path.write_text(json.dumps(content, ensure_ascii=False), encoding=encoding)
    write_coco("valid/_annotations.coco.json", names=("le\xa0cafe\u0301",))
    folder = read_folder(tmp_path)
    assert folder.box_counts("train") == {"le café": 2}
    assert folder.splits["train"][0].boxes.tolist() == [[1, 2, 4.5, 6]]
