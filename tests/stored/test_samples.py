"""Files that earlier releases wrote still open, and mean what they did.

Never make a sample again, and never edit one: add another for a new version. docs/formats.md lists them.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from pycocotools.coco import COCO

from arp.benchmark.pairs import read_json, write_json
from arp.caft.validation import WatchTuning
from arp.cli import main as arpgrounding
from arp.evaluation.journal import Journal
from arp.models.noise import NoiseMaps
from arp.models.vlm import squash
from image_mask import Detector, formats
from image_mask.cli import main as image_mask
from image_mask.comparison import session
from image_mask.data.loading import read_image
from image_mask.errors import UserError
from image_mask.evaluation.odinw_summary import table

COMPARE = "compare gdino.py --data scenes --shots 1 --seeds 1 --work-dir compare"
EVALUATE = "eval noise --annotations pairs --images photos --work-dir noise"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    """The samples name their text encoder and their data by relative paths."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("samples"), tmp_path / "samples"))


def unpacked(name):
    Path(name).write_bytes(lzma.decompress(Path(f"{name}.xz").read_bytes()))
    return name


def content(name):
    return json.loads(Path(name).read_bytes())


def includes(whole, part):
    """A version may gain keys."""
    if isinstance(part, dict):
        return all(key in whole and includes(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(includes, whole, part, strict=True))
    return whole == pytest.approx(part, abs=1e-5)


@pytest.mark.parametrize(
    ("model", "recorded"),
    [
        ("gdino/model.pth", "gdino/found.json"),
        ("gdino/epoch_1.pth", "gdino/epoch_1_found.json"),
        ("yolo_world/model.pth", "yolo_world/found.json"),
    ],
)
def test_a_detector_finds_what_it_found(model, recorded):
    (found,) = Detector.load(unpacked(model), "cpu")(["scenes/test/test_00001.jpg"], threshold=0)
    expected = content(recorded)
    assert list(found.labels[:5]) == expected["labels"]
    np.testing.assert_allclose(found.scores[:5], expected["scores"], rtol=1e-3)
    np.testing.assert_allclose(found.boxes[:5], expected["boxes"], atol=0.01)


def test_a_checkpoint_resumes_on_its_subset():
    unpacked("gdino/epoch_1.pth")
    subset, metrics = content("gdino/subset.json"), formats.METRICS.read(Path("gdino/metrics.json"))
    assert image_mask(["train", "gdino.py", "--fraction", "0.75", "--work-dir", "gdino", "--resume"]) == 0
    moments = torch.load("gdino/epoch_2.pth", weights_only=True)["optimizer"]["state"].values()
    assert max(each["step"] for each in moments) == 2
    assert includes(content("gdino/subset.json"), {"format_version": 1, **subset})
    assert includes(content("gdino/metrics.json"), {"format_version": 1, **metrics})


def test_scoring_gives_the_stored_results():
    assert image_mask(["test", "gdino.py", unpacked("gdino/model.pth"), "--work-dir", "again"]) == 0
    assert includes(content("again/metrics.json"), {"format_version": 1} | content("gdino/test/metrics.json"))
    truth = COCO("scenes/annotations/instances_test.json")
    then, now = (truth.loadRes(f"{name}/predictions.json").anns.values() for name in ("gdino/test", "again"))
    assert [each["score"] for each in now] == pytest.approx([each["score"] for each in then], rel=1e-3)


def test_odinws_figures_make_their_table():
    lines = table("odinw13", formats.METRICS.read(Path("odinw/metrics.json"))).splitlines()
    assert lines[9].split() == ["pothole", "0.000", "0.000"] and "12 of its 13 sets missing" in lines[-1]


def test_a_tuned_model_gives_its_heatmap():
    sizes = dict(width=64, text_width=64, depth=2, layer=1)
    model = MODELS.build(dict(sizes, type="CLIP", weights=unpacked("caft/model.pth")))
    model.init_weights()
    pixels = squash(read_image(Path("photos/20.jpg")), model.side, model.resample)
    (grids,) = model.gradcam([pixels], [["red circle"]])
    np.testing.assert_allclose(grids[0], content("caft/grid.json"), atol=1e-6, rtol=1e-3)


def test_a_resumed_tuning_reads_its_validations():
    hook, resumed = WatchTuning(), type("Runner", (), dict(iter=2, work_dir="caft"))
    hook.before_train(resumed)
    entries = content("caft/validation.json")
    assert hook.history == entries and len(entries) == 2
    Path("caft/validation.json").write_text(json.dumps([dict(each, format_version=2) for each in entries]))
    with pytest.raises(UserError, match=r"validation\.json: was written by a newer"):
        hook.before_train(resumed)


def test_a_comparison_trains_nothing_again_and_reports_the_same(monkeypatch):
    monkeypatch.setattr(session, "run_jobs", lambda *_: pytest.fail("the stored run was not recognised"))
    stored, tables = content("compare/comparison.json"), Path("compare/comparison.csv").read_text()
    assert image_mask(COMPARE.split()) == 0
    assert includes(content("compare/comparison.json"), stored | {"data": str(Path.cwd() / "scenes")})
    assert Path("compare/comparison.csv").read_text() == tables


def test_built_pairs_read_and_write_as_they_were():
    photos = read_json(Path("pairs/pairs.json"))
    assert photos[0].questions[0].phrases == ("blue circle", "orange circle")
    write_json(Path("again.json"), photos)
    then, now = (sorted(content(name)["pairs"], key=str) for name in ("pairs/pairs.json", "again.json"))
    assert len(then) == 8 and includes(now, then)


def test_an_evaluation_is_reported_and_goes_on(monkeypatch):
    metrics, answers = content("noise/metrics.json"), Journal(Path("noise")).answers()
    assert arpgrounding(["report", "noise", "--out", "report.html"]) == 0
    assert f"<b>{metrics['arp/mean']:.1f}</b>" in Path("report.html").read_text()
    samples, asked, step = Path("noise/samples.jsonl"), [], NoiseMaps.test_step
    samples.write_text("".join(samples.read_text().splitlines(keepends=True)[1:]))
    Path("noise/metrics.json").unlink()
    monkeypatch.setattr(NoiseMaps, "test_step", lambda self, x: asked.extend(x["photo"]) or step(self, x))
    assert arpgrounding(EVALUATE.split()) == 0 and len(asked) == 1
    assert includes(content("noise/metrics.json"), metrics)
    assert includes(Journal(Path("noise")).answers(), answers)


@pytest.mark.parametrize(
    ("pattern", "program", "words"),
    [
        ("pairs/pairs.json", arpgrounding, EVALUATE),
        ("noise/run.json", arpgrounding, EVALUATE),
        ("noise/run.json", arpgrounding, "report noise --out report.html"),
        ("compare/runs/*/*/history.json", image_mask, COMPARE),
        ("compare/runs/*/*/scores/*/metrics.json", image_mask, COMPARE),
    ],
)
def test_a_newer_version_is_refused_and_left_as_it_is(pattern, program, words, capsys):
    (path,) = Path().glob(pattern)
    path.write_text(newer := json.dumps(content(path) | {"format_version": 2}))
    assert program(words.split()) == 1
    message = capsys.readouterr().err
    assert path.name in message and "newer image-mask" in message and path.read_text() == newer


@pytest.mark.parametrize("version", ["one", None, 1.5, True, [1]])
def test_a_version_that_is_no_whole_number_is_named(version):
    with pytest.raises(UserError, match=r"a\.json: its format_version is"):
        formats.PAIRS.accept({"format_version": version}, "a.json")
