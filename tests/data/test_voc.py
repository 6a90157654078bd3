import pytest

from image_mask.data.folder import read_folder
from image_mask.errors import UserError

BOX = "<bndbox><xmin>10</xmin><ymin>5</ymin><xmax>30.5</xmax><ymax>35</ymax></bndbox>"
CAT = f"<object><name>cat</name>{BOX}</object>"


@pytest.fixture
def write_voc(tmp_path, write_image):
    def write(stems, xml="Annotations", images="JPEGImages", objects=CAT, prologue=""):
        (tmp_path / xml).mkdir(parents=True, exist_ok=True)
        for stem in stems:
            write_image(tmp_path / images / f"{stem}.jpg")
            head = "<filename>stale.jpg</filename><size><width>64</width><height>48</height></size>"
            (tmp_path / xml / f"{stem}.xml").write_text(f"{prologue}<annotation>{head}{objects}</annotation>")

    return write


def write_lists(base, **lists):
    (base / "ImageSets" / "Main").mkdir(parents=True)
    for name, stems in lists.items():
        (base / "ImageSets" / "Main" / f"{name}.TXT").write_text("\r\n".join(stems), encoding="utf-8-sig")


def stems(folder):
    return {split: "".join(s.path.stem for s in samples) for split, samples in folder.splits.items()}


def test_bccd(shared_data):
    folder = read_folder(shared_data / "bccd")
    assert folder.classes == ("Platelets", "RBC", "WBC")
    assert [len(samples) for samples in folder.splits.values()] == [205, 87, 72]
    assert sum(sum(folder.box_counts(split).values()) for split in folder.splits) == 4888 - 2
    assert sorted(p.file.stem for p in folder.problems) == ["BloodImage_00338", "BloodImage_00343"]
    assert all("zero size" in problem.cause for problem in folder.problems)


@pytest.mark.parametrize("parent", [".", "VOC2007", "VOCdevkit/VOC2007"])
def test_image_sets(tmp_path, write_voc, parent):
    write_voc("abcde", f"{parent}/Annotations", f"{parent}/JPEGImages")
    write_lists(tmp_path / parent, trainval="abc", val="c", test="d", cat_train="e")
    folder = read_folder(tmp_path)
    assert stems(folder) == {"train": "ab", "val": "c", "test": "d"}
    assert [problem.file.name for problem in folder.problems] == ["e.xml"]


def test_split_folders_with_xml_beside_the_images(tmp_path, write_voc, write_image):
    for split, names in {"train": "ab", "valid": "c", "test": "d"}.items():
        write_voc(names, split, split)
    write_image(tmp_path / "train" / "unlabelled.png")
    (tmp_path / "train" / "._a.xml").write_bytes(b"\0\5\26\7")
    folder = read_folder(tmp_path)
    assert stems(folder) == {"train": "ab", "val": "c", "test": "d"}
    assert [problem.file.name for problem in folder.problems] == ["unlabelled.png"]


def test_cvats_subfolders_and_turned_boxes(tmp_path, write_voc):
    turn = "<attributes><attribute><name>rotation</name><value>180.0</value></attribute></attributes>"
    write_voc("a", "Annotations/day", "JPEGImages/day", CAT.replace("</object>", f"{turn}</object>"))
    write_voc(
        "a",
        "Annotations/night",
        "JPEGImages/night",
        CAT.replace("</object>", turn.replace("180", "90") + "</object>"),
    )
    write_lists(tmp_path, Train=["day/a"], Validation=["night/a"])
    folder = read_folder(tmp_path)
    assert [(s.path.parent.name, s.boxes.tolist()) for (s,) in folder.splits.values()] == [
        ("day", [[10, 5, 30.5, 35]]),
        ("night", [[5.25, 9.75, 35.25, 30.25]]),
    ]
    assert folder.problems == []


def test_a_class_list_does_not_make_it_yolo(tmp_path, write_voc):
    write_voc("ab")
    (tmp_path / "classes.txt").write_text("cat\n")
    assert read_folder(tmp_path).formats == ("VOC",)


def test_boxes_as_written_difficult_ignored_and_parts_left_out(tmp_path, write_voc):
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    write_voc("a", objects=f"{CAT}<object>{part}<name> dog </name><difficult>1</difficult>{BOX}</object>")
    folder = read_folder(tmp_path)
    sample = folder.splits["train"][0]
    assert folder.box_counts("train") == {"cat": 1, "dog": 0}
    assert sample.boxes.tolist() == [[10, 5, 30.5, 35]] * 2
    assert (sample.ignore.tolist(), sample.crowd.tolist()) == ([False, True], [False, False])


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ("<object>", "cannot be read as Pascal VOC XML"),
        (f"<object>{BOX}</object>", "object 1: <name> is missing"),
        (CAT + CAT.replace("30.5", "30,5"), "object 2: <xmax> is '30,5', not a number"),
    ],
)
def test_broken_files_are_named(tmp_path, write_voc, objects, message):
    write_voc("a")
    write_voc("b", objects=objects)
    with pytest.raises(UserError, match=rf"b\.xml: {message}"):
        read_folder(tmp_path)


def test_a_listed_name_needs_its_xml(tmp_path, write_voc):
    write_voc("a")
    write_lists(tmp_path, train="az")
    with pytest.raises(UserError, match=r"train\.TXT: line 2: there is no z\.xml"):
        read_folder(tmp_path)


def test_a_missing_image_is_not_replaced_through_a_stale_filename(tmp_path, write_voc):
    write_voc(["a", "stale"])
    (tmp_path / "JPEGImages" / "a.jpg").unlink()
    with pytest.raises(UserError, match=r"JPEGImages.a\.jpg: no such image"):
        read_folder(tmp_path)


def test_an_external_entity_is_not_loaded(tmp_path, write_voc):
    (tmp_path / "name.txt").write_text("dog")
    prologue = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{(tmp_path / "name.txt").as_uri()}">]>'
    write_voc("a", objects=CAT.replace("cat", "&x;"), prologue=prologue)
    with pytest.raises(UserError, match=r"a\.xml: .*undefined entity"):
        read_folder(tmp_path)
