# ruff: noqa: F811  (imported fixtures)
import json
from pathlib import Path

import pytest
from PIL import Image
from pycocotools.coco import COCO

from image_mask.cli import main
from tests.prediction.fixtures import detector, model_file, photo, save_tiny  # noqa: F401


@pytest.fixture
def predict(model_file, tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that has photos/a.jpg and photos/more/a.jpg."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("image_mask.engine.memory.reuse_freed_memory", lambda: print("a library's chatter"))
    Path("photos/more").mkdir(parents=True)
    Image.fromarray(photo(640, 480)).save("photos/a.jpg")
    Image.fromarray(photo(300, 500, seed=1)).save("photos/more/a.jpg")

    def run(options):
        capsys.readouterr()
        return main(["predict", str(model_file), *options.split()]), *capsys.readouterr()

    return run


def test_json_stands_alone_and_a_broken_image_spoils_only_the_status(predict, detector):
    expected = [record for found in detector("photos", ["cat"]) for record in found.to_records()]
    Path("photos/cut.jpg").write_bytes(Path("photos/a.jpg").read_bytes()[:2000])
    status, out, err = predict("photos --json --threshold 0 --classes cat")
    assert json.loads(out) == expected != []
    assert status == 1 and "photos/cut.jpg" in err and "1 of 3 images" in err


def test_nothing_found_is_a_success(predict):
    assert predict("photos --json --threshold 1")[:2] == (0, "[]\n")
    assert predict("photos/a.jpg --threshold 1")[:2] == (0, "photos/a.jpg: nothing found\n")


def test_lines_give_name_score_and_box(predict, detector):
    (found,) = detector("photos/a.jpg", text="truck")
    lines = predict("photos/a.jpg --text truck --threshold 0")[1].splitlines()
    assert lines[0] == "photos/a.jpg: 20 found"
    assert lines[1] == f"  truck  {found.scores[0]:.2f}  {[round(side) for side in found.boxes[0].tolist()]}"


def test_out_gets_pictures_records_and_results_that_pycocotools_loads(predict):
    status, out, _ = predict("photos --json --threshold 0 --out found")
    records = json.loads(Path("found/predictions.json").read_text())
    assert status == 0 and records == json.loads(out)
    sizes = {path.name: Image.open(path).size for path in Path("found/pictures").iterdir()}
    assert sizes == {"0001_a.jpg": (640, 480), "0002_a.jpg": (300, 500)}
    results = COCO("found/coco_index.json").loadRes("found/coco_results.json")
    assert [
        (
            results.imgs[each["image_id"]]["file_name"],
            results.cats[each["category_id"]]["name"],
            each["score"],
        )
        for each in results.anns.values()
    ] == [(record["image"], record["label"], record["score"]) for record in records]


@pytest.mark.parametrize(
    ("out", "message"),
    [("photos/found", "inside the input"), ("link/found", "inside the input"), ("old", "already")],
)
def test_out_spares_inputs_and_earlier_results(predict, out, message):
    Path("link").symlink_to("photos")
    Path("old").mkdir()
    Path("old/predictions.json").write_text("[1]")
    before = sorted(Path().rglob("*"))
    status, _, err = predict(f"photos --out {out}")
    assert status == 1 and message in err
    assert sorted(Path().rglob("*")) == before and Path("old/predictions.json").read_text() == "[1]"
