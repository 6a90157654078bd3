import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from image_mask.cli import main
from image_mask.pictures.contact_sheet import CAPTION_HEIGHT, GAP


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def one_photo(tmp_path):
    root = tmp_path / "pets"
    root.mkdir()
    Image.new("RGB", (1920, 960)).save(root / "a.jpg")
    (root / "a.txt").write_text("0 0.5 0.5 0.5 0.5\n0 0.5 0.5 0 0\n")
    (root / "classes.txt").write_text("cat\n")
    return root


def test_json_alone_with_the_files_own_counts_and_no_torch(scenes, tmp_path):
    code = "import sys; from image_mask.cli import main; sys.exit(main() or 'torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code, "check", scenes, "--json"], capture_output=True, check=True
    )
    report = json.loads(done.stdout)
    content = json.loads((scenes / "annotations" / "instances_train.json").read_text())
    names = {category["id"]: category["name"] for category in content["categories"]}
    assert report["splits"]["train"]["boxes"] == Counter(
        names[a["category_id"]] for a in content["annotations"]
    )
    assert {name: split["images"] for name, split in report["splits"].items()} == dict(
        train=12, val=5, test=7
    )
    assert report["problems"] == []
    assert (tmp_path / "work_dirs" / "check" / "data.jpg").is_file()


def test_every_error_is_listed_whatever_its_kind(scenes, tmp_path, capsys):
    root = shutil.copytree(scenes, tmp_path / "broken")
    for path in (root / "test").iterdir():
        path.unlink()
    file = root / "annotations" / "instances_train.json"
    content = json.loads(file.read_text())
    del content["images"][-1]["file_name"]
    content["annotations"][0]["bbox"] = []
    file.write_text(json.dumps(content))
    (root / "annotations" / "instances_val.json").write_text("{")
    assert main(["check", str(root), "--json"]) == 1
    printed = capsys.readouterr()
    errors = [problem for problem in json.loads(printed.out)["problems"] if problem["fatal"]]
    assert [error["record"] for error in errors] == ["", "image 12", "annotation 1", *[""] * 7]
    assert errors[-1]["file"] == str(root / "test" / "test_00007.jpg")
    assert "10 errors would stop training" in printed.err


def test_the_table_the_problems_and_the_sheet(one_photo, capsys):
    assert main(["check", "pets", "--out", "sheet.png"]) == 0
    printed = capsys.readouterr().out
    assert ["cat", "1", "1"] in [line.split() for line in printed.splitlines()]
    assert "a.txt: line 2: the 'cat' box (960, 480) to (960, 480) in a.jpg has zero size" in printed
    tile = np.asarray(Image.open("sheet.png"))[CAPTION_HEIGHT:, GAP:, 0][:240, :480]
    assert np.flatnonzero(tile[120])[[0, -1]].tolist() == [120, 360]
    assert np.flatnonzero(tile[:, 300])[[0, -1]].tolist() == [60, 180]


def test_a_line_break_in_a_name_is_drawn(one_photo):
    (one_photo / "data.yaml").write_text('names: ["big\\ncat"]')
    assert main(["check", "pets"]) == 0


def test_no_training_boxes_is_an_error(one_photo, capsys):
    (one_photo / "a.txt").write_text("")
    assert main(["check", "pets"]) == 1
    assert "no training boxes in 1 image" in capsys.readouterr().err


def test_nothing_is_written_into_the_data_folder(one_photo, tmp_path, monkeypatch, capsys):
    before = sorted(one_photo.iterdir())
    monkeypatch.chdir(one_photo)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert main(["check", "."]) == 0
    assert main(["check", ".", "--out", "a.jpg"]) == 1
    assert "lies inside the data folder" in capsys.readouterr().err
    assert sorted(one_photo.iterdir()) == before
    assert len(list(tmp_path.glob("image-mask-*/pets.jpg"))) == 1


def test_a_reader_that_leaves_early_causes_no_traceback(one_photo):
    command = [sys.executable, "-m", "image_mask.cli", "check", one_photo]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert process.returncode == 141
