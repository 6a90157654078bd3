"""Time our Grounding DINO beside stock mmdet's and transformers', and print the ratios.

    python benchmarks/detector/run.py [--tasks infer train epoch] [--cases ...] [--no-peers]

Each figure is a median, from a fresh process. The whole table takes about half an hour on two cores, and
stock mmdet's largest training step needs about 22 GiB.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

from image_mask.data.folder import read_folder
from image_mask.data.scenes import write_scenes
from image_mask.engine.config import load_config
from image_mask.engine.optim import has_bf16

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from environments import peer_python  # noqa: E402

STOCK_PACKAGES = ["transformers==4.57.6", "kernels<0.11"]  # mmdet's BERT wrapper breaks on transformers 5
CASES = {  # size, classes, batch
    "80": ((480, 640), 80, 1),
    "3": ((480, 640), 3, 1),
    "large": ((800, 1333), 80, 1),
    "batch": ((480, 640), 80, 4),
}
Result = dict[str, Any] | None


def run_worker(worker: str, folder: Path, **case: Any) -> Result:
    python = peer_python("mmdet", *STOCK_PACKAGES) if worker == "stock" else sys.executable
    result = folder / "result.json"
    job = json.dumps(dict(case, folder=str(folder), result=str(result)))
    done = subprocess.run([python, HERE / f"{worker}.py", job], capture_output=True, text=True, cwd=folder)
    if done.returncode:
        print(f"{worker} ended with {done.returncode}:\n{done.stderr[-1500:]}", file=sys.stderr)
        return None
    return json.loads(result.read_text())


def epoch_case(folder: Path) -> dict[str, Any]:
    root = write_scenes(folder / "scenes", {"train": 200, "val": 4}, size=(640, 480))
    cfg, data = load_config("gdino_mini_baseline"), read_folder(root)
    (annotations,) = (path for path in root.rglob("*.json") if "train" in str(path.relative_to(root)))
    return dict(
        mini=cfg.model.to_dict(),
        side=cfg.train_dataloader.dataset.pipeline[0].at_least,
        batch=cfg.train_dataloader.batch_size,
        classes=data.classes,
        annotations=str(annotations),
        images=str(data.splits["train"][0].path.parent),
    )


def largest_differences(folder: Path) -> str:
    """Each of stock's better 290 detections against our nearest of its label; the last few may swap."""
    ours, stock = (torch.load(folder / f"{name}.pth") for name in ("ours", "stock"))
    gaps = torch.cdist(stock["bboxes"][:290], ours["bboxes"], p=torch.inf)
    gaps, nearest = gaps.masked_fill(stock["labels"][:290, None] != ours["labels"], torch.inf).min(1)
    scores = (stock["scores"][:290] - ours["scores"][nearest]).abs()
    return f"largest difference from stock: score {scores.max():.1e}, box {gaps.max():.1e} px"


def print_rows(title: str, results: dict[str, Result]) -> None:
    medians = {name: statistics.median(result["times"]) for name, result in results.items() if result}
    peers = [seconds for name, seconds in medians.items() if not name.startswith("ours")]
    print(title)
    for name, result in results.items():
        if result is None:
            print(f"  {name:18} did not finish")
            continue
        times = result["times"]
        ratio = f"{min(peers) / medians[name]:5.2f}x" if peers and name.startswith("ours") else ""
        spread = f"({min(times):.3g} to {max(times):.3g}, n={len(times)})"
        print(
            f"  {name:18}{medians[name]:7.3g} s {spread:28}{result['peak'] / 2**30:6.2f} GiB  {ratio}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--tasks", nargs="+", choices=["infer", "train", "epoch"], default=["infer", "train", "epoch"]
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--repeats", type=int, default=3, help="the fewest timed calls")
    parser.add_argument(
        "--seconds", type=float, default=5, help="more calls are timed while they fit in this"
    )
    args = parser.parse_args()
    from mmdet.datasets import CocoDataset

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run_worker("ours", folder, task="weights")
        for task in args.tasks:
            for key in [None] if task == "epoch" else args.cases:
                if key is None:
                    title, case = "gdino_mini, one epoch of 200 images with loading", epoch_case(folder)
                else:
                    size, classes, batch = CASES[key]
                    title = f"{task}, {size[0]}x{size[1]}, {classes} classes, batch {batch}"
                    case = dict(size=size, batch=batch, classes=CocoDataset.METAINFO["classes"][:classes])
                case.update(task=task, repeats=args.repeats, seconds=args.seconds)
                compared = task == "infer" and not args.no_peers
                workers = {"ours": ("ours", dict(detections=compared and "ours.pth"))}
                if has_bf16():
                    workers["ours --amp"] = ("ours", dict(amp=True))
                if not args.no_peers:
                    workers["stock mmdet"] = ("stock", dict(detections=compared and "stock.pth"))
                if compared:
                    workers["transformers"] = ("hub", {})
                results = {row: run_worker(who, folder, **case, **own) for row, (who, own) in workers.items()}
                print_rows(title, results)
                if compared and results["ours"] and results["stock mmdet"]:
                    print(f"  {largest_differences(folder)}")


if __name__ == "__main__":
    main()
