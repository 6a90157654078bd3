"""`eval`, `ground` and `report`, as users call them."""

import json
import shutil
import subprocess
import sys

import pytest

from arp.evaluation.journal import Journal
from arp.models.clip import CLIP
from arp.models.noise import NoiseMaps
from image_mask.cli import main as image_mask
from image_mask.engine.checkpoints import description, save_model
from image_mask.engine.config import load_config
from tests.devices import two_processes


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.fixture
def evaluate(command, own_pairs, tmp_path):
    def run(model, *words, into="run"):
        data = "--annotations", own_pairs / "annotations", "--images", own_pairs / "images"
        return command("eval", model, *data, "--work-dir", tmp_path / into, *words)

    return run


@pytest.fixture
def small_clip(monkeypatch):
    monkeypatch.setattr(CLIP.build, "__defaults__", (64, 64, 12))


@pytest.fixture
def true_boxes(own_pairs, tmp_path):
    pairs = json.loads((own_pairs / "annotations/pairs.json").read_text())["pairs"]
    records = [
        dict(image=f"photos/{pair['image']}", label=each["phrase"], score=score, box=box)
        for pair in pairs
        for each in pair["objects"]
        for score, box in ((0.1, [0, 0, 1, 1]), (0.9, each["box"]), (0.2, [0, 0, 1, 1]))
    ]
    (tmp_path / "true.json").write_text(json.dumps(records))
    return f"boxes:{tmp_path / 'true.json'}"


def test_the_command_equals_the_config(evaluate, small_clip, own_pairs, tmp_path, capsys):
    assert evaluate("clip:random") == 0
    assert "CLIP (random weights): 9 of 9 images scored" in capsys.readouterr().out
    words = "test", "clip", "random", "--data", str(own_pairs), "--work-dir", str(tmp_path / "by_config")
    assert image_mask(words) == 0
    assert metrics(tmp_path / "run") == metrics(tmp_path / "by_config")
    assert metrics(tmp_path / "run")["arp/mean_count"] == 27
    assert len((tmp_path / "run/samples.jsonl").read_text().splitlines()) == 9
    assert evaluate("clip:random", "--layer", 9) == 1 and "with other layer" in capsys.readouterr().err


@two_processes
def test_two_processes_give_the_answers_of_one(evaluate, own_pairs, tmp_path):
    assert evaluate("noise") == 0
    data = "--annotations", own_pairs / "annotations", "--images", own_pairs / "images"
    words = "eval", "noise", *data, "--processes", "2", "--work-dir", tmp_path / "two"
    subprocess.run([sys.executable, "-m", "arp.cli", *words], check=True, cwd=tmp_path, timeout=300)
    assert Journal(tmp_path / "two").answers() == Journal(tmp_path / "run").answers()
    assert metrics(tmp_path / "two") == metrics(tmp_path / "run")


def test_a_killed_run_goes_on_where_it_stopped(evaluate, command, tmp_path, monkeypatch, capsys):
    assert evaluate("noise", into="whole") == 0
    run = shutil.copytree(tmp_path / "whole", tmp_path / "run")
    lines = (run / "samples.jsonl").read_text().splitlines(keepends=True)
    (run / "samples.1234.jsonl").write_text("".join(lines[:4]) + lines[4][:50])
    for name in ("samples.jsonl", "metrics.json"):
        (run / name).unlink()
    assert (
        command("report", run, "--out", tmp_path / "a.html") == 1
        and "not finished" in capsys.readouterr().err
    )
    seen, step = [], NoiseMaps.test_step
    monkeypatch.setattr(
        NoiseMaps, "test_step", lambda self, batch: seen.extend(batch["photo"]) or step(self, batch)
    )
    for _ in range(2):
        assert evaluate("noise") == 0
        assert len(seen) == 5 and metrics(run) == metrics(tmp_path / "whole")


def test_left_out_images_are_in_every_result(evaluate, own_pairs, tmp_path, capsys):
    (own_pairs / "images/2.jpg").unlink()
    assert evaluate("noise") == 1 and not (tmp_path / "run").exists()
    assert evaluate("noise", "--allow-missing") == 0
    assert "8 of 9 images scored" in capsys.readouterr().out
    assert metrics(tmp_path / "run")["arp/images_left_out"] == 1
    assert evaluate("noise", "--allow-missing", into="data/images/run") == 1


def test_a_detector_and_saved_boxes_are_scored(
    evaluate, true_boxes, build_tiny, tiny_options, own_pairs, tmp_path
):
    from image_mask import Detector

    assert evaluate(true_boxes, into="true") == 0 and metrics(tmp_path / "true")["arp/mean"] == 100
    config = load_config("gdino_mini_baseline", tiny_options)
    save_model(tmp_path / "model.pth", build_tiny(), **description(config, ["cat"]))
    assert evaluate(tmp_path / "model.pth") == 0
    (found,) = Detector.load(tmp_path / "model.pth")(
        own_pairs / "images/0.jpg", text="large dog", threshold=0
    )
    assert Journal(tmp_path / "run").answers()[0]["found"][1] == pytest.approx(found.boxes[0], abs=0.01)


def test_ground_prints_json_alone_and_draws(command, small_clip, own_pairs, tmp_path, capsys):
    words = (
        "ground",
        "clip:random",
        own_pairs / "images/0.jpg",
        "red dog",
        "../cat",
        "--out",
        tmp_path / "out",
    )
    assert command(*words, "--json") == 0
    for record in json.loads(capsys.readouterr().out):
        (x, y), (x1, y1, x2, y2) = record["peak"], record["box"]
        assert 0 <= x1 <= x < x2 <= 120 and 0 <= y1 <= y < y2 <= 90
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["0_1_red_dog.jpg", "0_2_cat.jpg"]
    assert command(*words) == 1 and "exists already" in capsys.readouterr().err


def test_the_report_in_a_browser(evaluate, command, true_boxes, own_pairs, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no chromium or google-chrome on the PATH")
    from playwright.sync_api import sync_playwright

    markup = "<img src=x onerror=alert(1)> $_$"
    for path in (own_pairs / "annotations/pairs.json", tmp_path / "true.json"):
        path.write_text(path.read_text().replace("red dog", markup).replace("traffic light", "$_$ <b>"))
    assert evaluate("noise") == evaluate(true_boxes, into="true") == 0
    assert command("report", tmp_path / "run", tmp_path / "true", "--out", tmp_path / "report.html") == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport=dict(width=390, height=800)
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert len([url for url in requests if not url.startswith("data:")]) == 1
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 15
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        noise = f"{metrics(tmp_path / 'run')['arp/attribute']:.1f}"
        assert page.locator("#results b").all_inner_texts()[::4] == [noise, "100.0"]
        assert f"+{100 - float(noise):.1f}" in page.inner_text("#comparisons")
        assert markup in page.inner_text(".failures") and "42.78" in page.inner_text(".paper")
