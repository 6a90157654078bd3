from collections import Counter

import numpy as np
import pytest

from image_mask.data.folder import read_folder
from image_mask.errors import UserError

LINE = "1 0.5 0.25 0.25 0.5\n"
BOX = [24, 0, 40, 24]
NAMES = "names: [cat, dog]\n"


@pytest.fixture
def write(tmp_path, write_image):
    """Writes each file's text, or a 64x48 image for None."""

    def write_files(files):
        for name, content in files.items():
            if content is None:
                write_image(tmp_path / name)
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(content, encoding="utf-8-sig", newline="\r\n")
        return tmp_path

    return write_files


def pair(images, labels, stem="a", line=LINE):
    return {f"{images}/{stem}.jpg": None, f"{labels}/{stem}.txt": line}


def places(folder):
    return {
        split: [sample.path.relative_to(folder.root).as_posix() for sample in samples]
        for split, samples in folder.splits.items()
    }


def notes(folder):
    return [(problem.file.name, problem.cause) for problem in folder.problems]


def test_aquarium_with_its_authors_paths(shared_data):
    root = shared_data / "aquarium_roboflow_yolo"
    folder = read_folder(root, check_images=False)
    assert [len(samples) for samples in folder.splits.values()] == [112, 32, 63]
    for split, name in (("train", "train"), ("val", "valid"), ("test", "test")):
        rows = [
            line.split() for file in (root / name).glob("labels/*") for line in file.read_text().splitlines()
        ]
        expected = Counter(folder.classes[int(row[0])] for row in rows if float(row[3]) * float(row[4]))
        assert Counter(folder.box_counts(split)) == expected
    assert [sum(folder.box_counts(split).values()) for split in folder.splits] == [770, 182, 584 - 2]
    assert ["zero size" in problem.cause for problem in folder.problems] == [True, True]


def test_coco128_with_its_unpaired_files(shared_data):
    root = shared_data / "coco128_yolo"
    folder = read_folder(root, check_images=False)
    assert (len(folder.classes), [len(samples) for samples in folder.splits.values()]) == (80, [128, 32])
    unpaired = [root / "labels" / "train2017" / f"000000000{number}.txt" for number in (656, 659)]
    lost = sum(len(file.read_text().splitlines()) for file in unpaired)
    assert [sum(folder.box_counts(split).values()) for split in folder.splits] == [941 - lost, 221]
    assert [name[-7:] for name, _ in notes(folder)[:4]] == ["250.jpg", "508.jpg", "656.txt", "659.txt"]


@pytest.mark.parametrize(
    "paths",
    [
        "train: ../train/images\nval: ../valid/images\ntest:\n",
        "train: C:\\Users\\me\\pets\\train\\images\nval: 'D:\\valid\\images\\'\n",
        "path: /content/pets\ntrain: [train/images]\nval: valid\n",
        "Train: first.txt\nValidation: second.txt\n",
        "",
    ],
)
def test_stale_and_foreign_paths(write, paths):
    lists = {"first.txt": "data\\train\\images\\a.jpg\n", "second.txt": "/gone/a.jpg\n"}
    splits = pair("train/images", "train/labels") | pair("valid/images", "valid/labels", line="")
    folder = read_folder(write({"data.yaml": paths + NAMES} | lists | splits))
    assert places(folder) == {"train": ["train/images/a.jpg"], "val": ["valid/images/a.jpg"]}
    assert folder.splits["train"][0].boxes.tolist() == [BOX]
    assert (folder.box_counts("train"), folder.problems) == ({"cat": 0, "dog": 1}, [])


def test_a_copy_is_read_in_place_of_the_original(write, tmp_path):
    description = f"train: {tmp_path}/old/images/train\n{NAMES}"
    write(pair("old/images/train", "old/labels/train") | pair("new/images/train", "new/labels/train", "b"))
    folder = read_folder(write({"new/data.yaml": description}) / "new")
    assert places(folder)["train"] == ["images/train/b.jpg"]


def test_a_missing_split_is_reported_and_not_taken_from_another(write):
    description = f"train: images\ntest: ../test/images\n{NAMES}"
    folder = read_folder(write({"data.yaml": description} | pair("images", "labels")))
    assert "test" not in folder.splits
    assert notes(folder)[0] == ("data.yaml", "no images found at ../test/images; the split has none")


@pytest.mark.parametrize(
    "files",
    [
        {"classes.txt": "cat\ndog\n\n", "notes.json": '{"categories": []}'} | pair("images", "labels"),
        {"obj.names": "cat\ndog", "train.txt": "data/obj_train_data/a.jpg"}
        | pair("obj_train_data", "obj_train_data"),
        {"photos/classes.txt": "cat\ndog"} | pair("photos", "photos"),
        {"train/_darknet.labels": "cat\ndog"} | pair("train", "train"),
    ],
    ids=["Label Studio", "CVAT", "labelImg", "Roboflow Darknet"],
)
def test_exports_without_yaml(write, files):
    folder = read_folder(write(files))
    assert folder.box_counts("train") == {"cat": 0, "dog": 1}
    assert ["no val split" in cause for _, cause in notes(folder)] == [True]


def test_names_stay_as_typed_and_follow_their_numbers(write):
    files = {"data.yaml": "names:\n  2: 010\n  1: no\n  0: 1.10\n"} | pair("images", "labels")
    assert list(read_folder(write(files)).box_counts("train").items()) == [("1.10", 0), ("no", 1), ("010", 0)]


@pytest.mark.parametrize(
    ("extra", "line"),
    [
        ("", "1 0.375 0.5 0.5 0 0.625 0.25"),
        ("", "1.0\t0.5 0.25 2.5e-1 0.5 17"),
        ("kpt_shape: [1, 2]\n", "1 0.5 0.25 0.25 0.5 0.9 0.9"),
    ],
    ids=["polygon", "track", "keypoints"],
)
def test_longer_lines(write, extra, line):
    folder = read_folder(write({"data.yaml": NAMES + extra} | pair("images", "labels", line=line)))
    assert folder.splits["train"][0].boxes.tolist() == [BOX]


def test_fractions_are_of_the_upright_image(write, write_image):
    root = write({"data.yaml": NAMES} | pair("images", "labels"))
    write_image(root / "images" / "a.jpg", orientation=6)
    folder = read_folder(root)
    np.testing.assert_array_equal(folder.splits["train"][0].boxes, [[18, 0, 30, 32]])
    assert "EXIF orientation 6" in folder.problems[0].cause


def test_nothing_is_left_out_in_silence(write):
    files = {"data.yaml": "train: train.txt\n" + NAMES, "train.txt": "a.jpg\nimages/b.jpg\nimages/b.jpg"}
    files |= pair("images", "labels") | pair("images", "labels", "c")
    folder = read_folder(write(files | {"images/b.jpg": None, "labels/d.txt": LINE}))
    assert notes(folder)[:4] == [
        ("b.jpg", "is listed again in train; used once"),
        ("b.jpg", "has no label file; taken to show no object"),
        ("c.jpg", "is in no split; left out"),
        ("d.txt", "has no image; left out"),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            {"labels/a.txt": f"{LINE}\n2 .5 .5 .1 .1"},
            "a.txt: line 3: class 2 is not among the 2 of data.yaml",
        ),
        ({"labels/a.txt": "1 32 24 10 10"}, "line 1: 32 is not a fraction"),
        ({"labels/a.txt": "1 0,5 0,5 0,1 0,1"}, "line 1: a coordinate is '0,5', not a number"),
        ({"labels/a.txt": "1 0.9 0.5 0.5 0.1 0.1"}, "line 1: has 6 values"),
        ({"data.yaml": "nc: 3\nnames: [cat dog, bird]"}, "data.yaml: 'nc' is 3, but 'names' has 2"),
        ({"data.yaml": "names: [cat"}, "data.yaml: cannot be read as YAML"),
        ({"data.yaml": "", "classes.txt": "cat\n\ndog"}, "classes.txt: has blank lines"),
        ({"data.yaml": "", "classes.txt": "cat\ndog", "obj.names": "dog\ncat"}, "obj.names: disagrees"),
        ({"train.txt": "images/a.jpg\ngone/z.jpg"}, "train.txt: line 2: no image gone/z.jpg"),
    ],
)
def test_errors_name_file_and_line(write, files, message):
    with pytest.raises(UserError, match=message):
        read_folder(write({"data.yaml": NAMES} | pair("images", "labels") | files))
