import json
import os
import platform
import subprocess
import sys

import psutil
import pytest
import torch

from image_mask.cli import launch
from image_mask.engine import memory
from image_mask.errors import UserError
from tests.devices import without_gpu

in_main_memory = without_gpu("main memory is checked only where it holds the model")


@pytest.fixture
def script(repository):
    def run(name, *words):
        command = ["bash", repository / "tools" / name, *map(str, words)]
        environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)

    return run


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("8", "gdino_swint_image_rg"),
        ("8 --epochs 2", "gdino_swint_image_rg --epochs 2"),
        ("8 a.py --seed 1", "a.py --seed 1"),
        ("a.py 8 --seed 1", "a.py --seed 1"),
        ("a.py b.pth 8", "a.py b.pth"),
    ],
)
def test_both_orders_of_words(words, expected):
    assert launch.split_words("train", words.split()) == (8, expected.split())


def test_two_processes_train_and_score_as_one_does(script, command, tiny_config, scenes, tmp_path):
    done = script("dist_train.sh", 2, tiny_config, "--data", scenes, "--work-dir", tmp_path)
    assert done.returncode == 0, done.stderr
    assert torch.load(tmp_path / "epoch_3.pth", weights_only=True)["meta"]["iter"] == 6
    words = [tiny_config, tmp_path / "model.pth", "--data", scenes, "--work-dir", tmp_path / "one"]
    assert command("test", *words, "--cfg-options", "test_dataloader.dataset.split=val") == 0
    two, one = (json.loads((folder / "metrics.json").read_text()) for folder in (tmp_path, tmp_path / "one"))
    assert two["coco/bbox_mAP_50"] > 0
    assert two == pytest.approx({name: one[name] for name in two}, abs=1e-6)


def test_a_mistake_is_printed_once_without_a_traceback(script, tiny_config, tmp_path):
    done = script("dist_test.sh", tiny_config, "model.pth", 2, "--data", tmp_path / "absent")
    assert done.returncode == 1
    assert done.stderr.count("no such data folder") == 1 and "Traceback" not in done.stderr


def test_too_few_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(UserError, match=r"8 processes need one each, and this machine has 2"):
        launch.launch("train", ["8"])


@in_main_memory
def test_too_little_memory(monkeypatch, command, tiny_config, scenes, tmp_path, capsys):
    monkeypatch.setattr(memory, "available_memory", lambda: 50 * 2**20)
    with pytest.raises(UserError, match="Too little memory: 8 processes"):
        launch.launch("train", ["8"])
    words = ["train", tiny_config, "--data", scenes, "--work-dir", tmp_path, "--epochs", 1]
    assert command(*words, "--cfg-options", "train_dataloader.batch_size=200") == 1
    assert "Too little memory" in capsys.readouterr().err
    assert command(*words) == 0


@in_main_memory
def test_tight_memory_changes_no_weight(monkeypatch, command, tiny_config, scenes, finished_run, tmp_path):
    measure, sizes = memory.saved_for_backward, []
    monkeypatch.setattr(memory, "HEADROOM", 1e9)
    monkeypatch.setattr(memory, "saved_for_backward", lambda *args: sizes.append(measure(*args)) or sizes[-1])
    assert command("train", tiny_config, "--data", scenes, "--work-dir", tmp_path) == 0
    assert sizes[1] < 0.9 * sizes[0]
    tight, roomy = (torch.load(folder / "model.pth")["state_dict"] for folder in (tmp_path, finished_run))
    torch.testing.assert_close(tight, roomy)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_gaps_in_the_heap_are_handed_back():
    memory.reuse_freed_memory()
    blocks = [torch.ones(2**24) for _ in range(5)]  # 64 MiB each
    del blocks[:4]
    held = psutil.Process().memory_info().rss
    memory.reuse_freed_memory(False)
    assert psutil.Process().memory_info().rss < held - 200 * 2**20
