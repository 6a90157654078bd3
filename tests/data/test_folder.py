import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from image_mask.data import folder as folder_module
from image_mask.data.folder import cached_folder, read_folder
from image_mask.data.loading import read_image
from image_mask.errors import UserError

VAL = "valid/_annotations.coco.json"


@pytest.fixture
def read_one(tmp_path, write_coco):
    """Reads a validation image with one box and a stated size. Gives the sample and the notes on it."""

    def read(bbox, size=(64, 48), image=None, **save_options):
        def edit(content):
            content["annotations"][0]["bbox"] = bbox
            content["images"][0].update(width=size[0], height=size[1])

        write_coco()
        write_coco(VAL, names=("cat",), count=1, edit=edit)
        if image:
            image.save(tmp_path / "valid" / "0.jpg", **save_options)
        folder = read_folder(tmp_path)
        return folder.splits["val"][0], "\n".join(map(str, folder.problems))

    return read


@pytest.mark.parametrize(
    ("bbox", "size", "boxes", "note"),
    [
        ([10, 5, 0, 30], (64, 48), [], "annotation 0: the 'cat' box (10, 5) to (10, 35) in 0.jpg has zero"),
        ([30, 5, -20, 30], (64, 48), [], "is inverted"),
        ([0.1, 0.2, 0.5, 0.5], (64, 48), [], "fractions"),
        ([70, 5, 20, 30], (64, 48), [], "lies outside"),
        ([50, -5, 20, 30], (64, 48), [[50, 0, 64, 25]], "clipped"),
        ([20, 10, 40, 60], (128, 96), [[10, 5, 30, 35]], "says 128x96; its boxes are scaled"),
        ([10, 5, 40, 30], (32, 24), [[10, 5, 50, 35]], "says 32x24; its boxes are taken as written"),
        ([10, 5, 20, 30], (48, 64), [[10, 5, 30, 35]], "says 48x64; its boxes are taken as written"),
    ],
)
def test_odd_boxes_and_sizes_are_reported(read_one, bbox, size, boxes, note):
    sample, notes = read_one(bbox, size)
    assert (sample.width, sample.height, sample.boxes.tolist()) == (64, 48, boxes)
    assert note in notes


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_on_the_stored_pixels_follow_the_object_upright(read_one, orientation):
    stored, exif = Image.new("L", (64, 48)), Image.Exif()
    stored.paste(255, (8, 8, 24, 16))
    exif[0x0112] = orientation
    sample, notes = read_one([8, 8, 16, 8], image=stored, exif=exif)
    rows, columns = np.nonzero(read_image(sample.path)[..., 0] > 128)
    assert sample.boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    assert "turned upright" in notes

    sample, notes = read_one([8, 8, 16, 8], (48, 64), image=stored, exif=exif)
    assert (sample.width, sample.height, sample.boxes.tolist(), notes) == (48, 64, [[8, 8, 24, 16]], "")


@pytest.mark.parametrize("most_decoded", [0, 100])
def test_bad_images_are_counted_and_the_first_few_named(tmp_path, write_coco, monkeypatch, most_decoded):
    monkeypatch.setattr(folder_module, "MOST_IMAGES_DECODED", most_decoded)
    write_coco(count=8)
    paths = sorted((tmp_path / "train").glob("*.jpg"))
    paths[0].write_bytes(paths[0].read_bytes() + b"a phone's trailer is no damage")
    paths[1].write_bytes(paths[1].read_bytes()[:-300])
    paths[2].write_text("<html>")
    for path in paths[3:]:
        path.unlink()
    with pytest.raises(UserError) as error:
        read_folder(tmp_path)
    lines = str(error.value).splitlines()
    assert (lines[0], lines[-1]) == ("7 missing or unreadable images:", "  and 2 more")
    assert "1.jpg: cannot be read (image file is truncated" in lines[1]
    assert "2.jpg: not an image" in lines[2]
    assert "3.jpg: no such image" in lines[3]


def test_a_made_validation_split_is_fixed_and_leaves_each_class_in_training(tmp_path, write_coco):
    def held_out(order):
        def edit(content):
            # Images 0 to 11 are each the only one of their class.
            content["categories"] += [{"id": 100 + n, "name": f"rare {n}"} for n in range(12)]
            for n in range(12):
                content["annotations"][2 * n]["category_id"] = 100 + n
            content["images"] = content["images"][::order]

        write_coco(count=20, edit=edit)
        folder = read_folder(tmp_path)
        train, val = ({sample.image_id for sample in folder.splits[split]} for split in ("train", "val"))
        assert train == set(range(20)) - val
        assert "4 of the 20 training images are held out" in str(folder.problems[0])
        return val

    assert held_out(1) == held_out(-1) < set(range(12, 20))


def test_one_image_serves_as_both_splits(tmp_path, write_coco):
    write_coco(count=1)
    folder = read_folder(tmp_path)
    assert folder.splits["train"] == folder.splits["val"]
    assert "val repeats train" in str(folder.problems[0])


def test_folders_with_nothing_to_train_on(tmp_path, write_coco, write_image):
    with pytest.raises(UserError, match="absent: no such data folder"):
        read_folder(tmp_path / "absent")
    write_image(tmp_path / "images" / "a.jpg").with_suffix(".txt").write_text("0 0.5 0.5 0.2 0.2")
    with pytest.raises(UserError, match=r"no annotations found.*classes.txt for YOLO"):
        read_folder(tmp_path)
    write_coco(VAL)
    assert list(cached_folder(tmp_path, for_training=False).splits) == ["val"]
    with pytest.raises(UserError, match=r"no train split \(found: val\)"):
        cached_folder(tmp_path)
    write_coco(edit=lambda content: content["annotations"].clear())
    with pytest.raises(UserError, match="no training boxes in 2 images"):
        read_folder(tmp_path)


def test_reading_happens_once_and_writes_nothing(tmp_path, write_coco):
    write_coco()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert cached_folder(tmp_path) is cached_folder(f"{tmp_path}/train/..", check_images=False)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_readers_and_scenes_need_no_torch():
    code = "import sys, image_mask.data.folder, image_mask.data.scenes; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
