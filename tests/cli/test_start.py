"""What must answer at once imports none of the libraries that take seconds."""

import json
import subprocess
import sys

import pytest

from arp.cli import build_parser as arp_parser
from image_mask.cli import build_parser

SCRIPT = """
import importlib, json, sys

main, statuses = importlib.import_module(sys.argv[1]).main, []
for words in json.loads(sys.argv[2]):
    try:
        statuses.append(main(words))
    except SystemExit as end:
        statuses.append(end.code)
print(json.dumps([statuses, sorted({"torch", "mmdet", "mmengine", "numpy"}.intersection(sys.modules))]))
"""


def run_all(module, lines, folder):
    """The exit statuses, and the heavy libraries that were imported."""
    words = [sys.executable, "-c", SCRIPT, module, json.dumps(lines, default=str)]
    done = subprocess.run(words, capture_output=True, check=True, cwd=folder)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(("module", "parser"), [("image_mask.cli", build_parser), ("arp.cli", arp_parser)])
def test_help_and_usage_errors_import_no_numerical_library(module, parser, tmp_path):
    commands = [[], *([name] for name in parser()._subparsers._group_actions[0].choices)]
    lines = [[*command, option] for command in commands for option in ("--help", "--no-such-option")]
    assert len(commands) > 5
    assert run_all(module, lines, tmp_path) == [[0, 2] * len(commands), []]


def test_check_and_the_refusal_of_a_path_need_no_torch(scenes, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    lines = [
        ["check", scenes],
        ["predict", "model.pth", empty],
        ["masks", "model.pth", "--image", "absent.jpg", "--out", "figure.png"],
    ]
    assert run_all("image_mask.cli", lines, tmp_path) == [[0, 1, 1], ["numpy"]]
    assert run_all("arp.cli", [["ground", "clip", "absent.jpg", "dog"]], tmp_path) == [[1], ["numpy"]]


def test_opencv_without_its_system_libraries_is_named(tmp_path):
    (tmp_path / "cv2.py").write_text(
        "raise ImportError('libGL.so.1: cannot open shared object file', name='cv2')"
    )
    words = [sys.executable, "-m", "image_mask.cli", "train", "demo"]
    done = subprocess.run(words, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1 and "apt-get install libgl1" in done.stderr and "Traceback" not in done.stderr


def test_a_command_that_loads_the_libraries_adds_nothing_to_its_message(scenes, tmp_path):
    words = ["test", "demo", "absent.pth", "--data", scenes]
    done = subprocess.run(
        [sys.executable, "-m", "image_mask.cli", *words], capture_output=True, text=True, cwd=tmp_path
    )
    cause, choices = done.stderr.splitlines()
    assert cause.startswith("error: absent.pth") and choices.startswith("Published models")
