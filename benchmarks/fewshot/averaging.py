"""Whether averaging a fine-tuned model with its start keeps what the start knew.

python benchmarks/fewshot/averaging.py OLD_DATA NEW_DATA WORK_DIR

Trains the few-shot recipe on the old data, goes on from there on the new, and scores mixtures of the
two models on both validation splits. The same command goes on after an interruption.
"""

import json
import subprocess
import sys
from pathlib import Path

import torch

CONFIG = "gdino_mini_fewshot"
TUNED_SHARES = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)


def image_mask(*words: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "image_mask.cli", *words], check=True, stdout=sys.stderr)


def train(data: str, run: Path, *options: str) -> dict:
    if not (run / "model.pth").exists():
        words = "--data", data, "--work-dir", run, "--shots", "5", "--seed", "0", "--amp", "--resume"
        image_mask("train", CONFIG, *words, "--cfg-options", "validations=1", *options)
    return torch.load(run / "model.pth", "cpu", weights_only=True)


def validation_ap(model: Path, data: str, run: Path) -> float:
    if not (run / "metrics.json").exists():
        words = "--data", data, "--work-dir", run, "--cfg-options", "test_dataloader.dataset.split=val"
        image_mask("test", CONFIG, model, *words)
    return 100 * json.loads((run / "metrics.json").read_text())["coco/bbox_mAP"]


old, new, work_dir = sys.argv[1], sys.argv[2], Path(sys.argv[3])
start = train(old, work_dir / "start")["state_dict"]
tuned = train(new, work_dir / "tuned", f"load_from={work_dir / 'start/model.pth'}")
for share in TUNED_SHARES:
    mixture = {
        key: start[key].lerp(tensor, share) if tensor.is_floating_point() else tensor
        for key, tensor in tuned["state_dict"].items()
    }
    torch.save(tuned | dict(state_dict=mixture), model := work_dir / "mixture.pth")
    kept = validation_ap(model, old, work_dir / f"old_{share}")
    learned = validation_ap(model, new, work_dir / f"new_{share}")
    print(f"{share:4.0%} tuned: AP {kept:4.1f} on the old data, {learned:4.1f} on the new", flush=True)
