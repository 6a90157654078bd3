"""Runs the README and the guides as they are written, with models and schedules shrunk underneath them."""

import json
import re
import runpy
import shlex
import subprocess
from dataclasses import replace
from functools import partialmethod
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

import arp.cli
import image_mask.cli
from arp.models.clip import CLIP
from image_mask.comparison.plan import make_plan
from image_mask.comparison.work import do_job
from image_mask.data.scenes import write_scenes
from image_mask.engine.config import nested_dicts

PROGRAMS = {"image-mask": image_mask.cli.main, "arpgrounding": arp.cli.main}


def shrink(cfg, tiny_options):
    if "backbone" in cfg.model and "train_cfg" in cfg:
        cfg.model.backbone.pretrained = False
        cfg.train_steps, cfg.train_cfg.max_epochs, cfg.train_cfg.val_interval = None, 1, 1
        cfg.train_dataloader.dataset.indices = 2
        cfg.val_dataloader.dataset.indices = cfg.test_dataloader.dataset.indices = 2
        cfg.default_hooks.checkpoint.update(interval=-1, save_last=False)
        for step in nested_dicts([cfg[f"{split}_dataloader"] for split in ("train", "val", "test")]):
            step.update(dict.fromkeys(step.keys() & {"scale"}, (96, 96)))
    if "language_model" in cfg.model:
        cfg.merge_from_dict({key: value for key, value in tiny_options.items() if key.startswith("model.")})
    return cfg


@pytest.fixture
def follow(repository, tiny_options, tmp_path, monkeypatch):
    read = Config.fromfile
    monkeypatch.setattr(Config, "fromfile", lambda path: shrink(read(path), tiny_options))
    # One seed, and its runs here: each process of its own would spend seconds on imports.
    monkeypatch.setattr(
        "image_mask.comparison.plan.make_plan", lambda asked: make_plan(replace(asked, seeds=1))
    )
    monkeypatch.setattr(
        "image_mask.comparison.session.run_jobs", lambda jobs, _: ((job, do_job(job)) for job in jobs)
    )
    monkeypatch.setattr("image_mask.cli.demo.SCENE_COUNTS", dict(train=2, val=2, test=2))
    monkeypatch.setattr("arp.caft.heads.cache_file", lambda: tmp_path / "heads")
    monkeypatch.chdir(tmp_path)

    def run_line(words):
        if words[0] == "make":
            plan = subprocess.run([*words, "-n"], cwd=repository, check=True, capture_output=True, text=True)
            for line in re.findall(r"bin/(image-mask .*)", plan.stdout):
                run_line(shlex.split(line))
        elif words != ["source", ".venv/bin/activate"]:
            assert PROGRAMS[words[0]](words[1:]) == 0, words

    def follow(page):
        text = (repository / page).read_text()
        for language, code in re.findall(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            if language == "bash":
                for line in code.replace("\\\n", " ").splitlines():
                    run_line(shlex.split(re.sub(r"--epochs \d\d+", "--epochs 2", line), comments=True))
            elif named := re.match(r"# (\w+\.py)\n", code):
                Path(named[1]).write_text(code)
            else:
                exec(compile(code, page, "exec"), {})

    return follow


@pytest.fixture
def small_clip(repository, tmp_path, monkeypatch):
    shape = dict(width=64, text_width=64, depth=2)
    sizes, _ = runpy.run_path(str(repository / "tests/arp/layouts.py"))["clip"](**shape)
    state = {name: torch.randn(size) * 0.08 + (len(size) == 1) for name, size in sizes.items()}
    torch.save(state, tmp_path / "clip.pth")
    monkeypatch.setattr("arp.models.vlm.fetch", lambda _: tmp_path / "clip.pth")
    monkeypatch.setattr(CLIP, "build", partialmethod(CLIP.build, **shape))
    monkeypatch.setattr(CLIP, "default_layer", 1)


def read_json(path):
    return json.loads(Path(path).read_text())


def test_the_readme(follow, small_clip):
    write_scenes("cells", dict(train=4, val=2, test=2))
    Path("photos").symlink_to("cells/test")
    for name in ("a.jpg", "dogs.jpg"):
        Path(name).symlink_to("cells/test/test_00001.jpg")
    follow("README.md")
    assert Path("work_dirs/demo1/masks.png").exists()
    assert len(list(Path("found/pictures").iterdir())) == len(list(Path("overlays").iterdir())) == 2


def test_fine_tuning_on_your_data(follow):
    pytest.importorskip("onnxruntime")
    follow("docs/guides/own_data.md")
    assert "coco/bbox_mAP" in read_json("runs/shapes/test/metrics.json") and Path("shapes.onnx").exists()
    assert [run["status"] for run in read_json("runs/compare/comparison.json")["runs"]] == ["finished"] * 2


def test_adding_image_to_your_detector(follow):
    follow("docs/guides/own_detector.md")
    assert Config.fromfile("plain.py").model.type == "ATSS"
    assert len(read_json("runs/compare/comparison.json")["measures"]) == 2


def test_evaluating_and_tuning_a_vlm(follow, small_clip, wordnet):
    follow("docs/guides/vlm.md")
    assert [each["epoch"] for each in read_json("runs/caft/validation.json")] == [0, 1, 2]
    assert "CLIP + parse" in Path("report.html").read_text()
