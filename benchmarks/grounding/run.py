"""Time `arpgrounding eval`'s loop beside the plain loop, at the real sizes with random weights.

    python benchmarks/grounding/run.py ANNOTATIONS PHOTOS [--models clip albef meter blip2] [--scale F]

ANNOTATIONS has the published pickles. A seeded draw of its images gives the phrases and boxes, and the
JPEGs in PHOTOS stand in for their pixels. Both loops read, resize and score. Loading weights is not timed.
"""

import argparse
import contextlib
import io
import itertools
import random
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image
from plain import Plain

from arp.benchmark.dataset import read_annotations
from arp.benchmark.pairs import write_json
from arp.benchmark.records import Photo
from arp.evaluation.journal import Journal
from arp.evaluation.scoring import answer_by_heatmaps
from image_mask.engine.config import load_config
from image_mask.engine.optim import has_bf16, use_amp

sys.path.append(str(Path(__file__).resolve().parents[1]))

from stopwatch import Stopwatch

IMAGES = dict(clip=256, albef=24, meter=16, blip2=6)


def draw(annotations: Path, photos: Path, count: int) -> list[Photo]:
    """Of twenty draws, the one whose phrases for each image come nearest to the whole benchmark's."""
    everything, generator = read_annotations(annotations), random.Random(0)

    def density(group: list[Photo]) -> float:
        return sum(len(photo.questions) for photo in group) / len(group)

    draws = [generator.sample(everything, count) for _ in range(20)]
    chosen = min(draws, key=lambda group: abs(density(group) - density(everything)))
    for photo, path in zip(chosen, itertools.cycle(sorted(photos.glob("*.jpg"))), strict=False):
        photo.path, photo.size = path.resolve(), Image.open(path).size
        limits = torch.tensor([box for each in photo.questions for box in each.boxes])[:, 2:].amax(0)
        scale = (torch.tensor(photo.size) / limits).repeat(2)
        photo.questions = [
            replace(q, boxes=(torch.tensor(q.boxes) * scale).tolist()) for q in photo.questions
        ]
    return chosen


def run_ours(kind: str, folder: Path, amp: bool) -> tuple[float, torch.nn.Module]:
    from mmdet.registry import RUNNERS

    cfg = load_config(
        kind, {"load_from": "random", "work_dir": str(folder / f"amp{amp}"), "log_level": "ERROR"}
    )
    cfg.test_dataloader.dataset.update(data_root=str(folder), annotations="pairs.json")
    if amp:
        use_amp(cfg)
    runner = RUNNERS.build(cfg)
    runner.register_hook(watch := Stopwatch("test"), "LOWEST")
    with contextlib.redirect_stdout(io.StringIO()):
        runner.test()
    return watch.seconds, runner.model


def compare(kind: str, photos: list[Photo], folder: Path) -> None:
    (folder / "images").mkdir()
    for photo in photos:
        (folder / "images" / photo.name).symlink_to(photo.path)
    write_json(folder / "pairs.json", photos)
    half = run_ours(kind, folder, amp=True)[0] if has_bf16() else None
    ours, model = run_ours(kind, folder, amp=False)

    weights = {name.removeprefix("clip.").removeprefix("blip."): w for name, w in model.state_dict().items()}
    plain, kept, right, start = Plain(weights, model.layer), [], [], time.perf_counter()
    for photo in sorted(photos, key=lambda photo: photo.name):
        phrases = [phrase for question in photo.questions for phrase in question.phrases]
        maps = plain.heatmaps(kind, Image.open(photo.path), list(map(model.token_ids, phrases)), model.side)
        for question, pair in zip(photo.questions, maps.split(2), strict=True):
            right.append(answer_by_heatmaps(question, pair.numpy(), photo.size)["right"])
        kept = kept if kept[1:] else [*kept, (photo, phrases, maps)]
    seconds = time.perf_counter() - start

    gap = 0.0
    for photo, phrases, maps in kept:
        sample = model.transforms()[0](dict(photo=photo))
        (output,) = model.test_step({key: [value] for key, value in sample.items()})
        gap = max(
            gap, (output["heatmaps"][list(map(photo.phrases.index, phrases))] - maps).abs().max().item()
        )
    same = sum(a["right"] == b for a, b in zip(Journal(folder / "ampFalse").answers(), right, strict=True))
    print(
        f"{kind:6}{len(photos):4} images, {2 * len(right):4} phrases: plain {seconds:6.1f} s, "
        f"ours {ours:5.1f} s ({seconds / ours:.1f}x)"
        f"{f', bf16 {half:5.1f} s ({seconds / half:.1f}x)' if half else ''}; "
        f"{same} of {len(right)} answers the same; heatmaps of two images within {gap:.1e}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--models", nargs="+", choices=IMAGES, default=list(IMAGES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of images")
    args = parser.parse_args()
    for kind in args.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(kind, draw(args.annotations, args.photos, round(IMAGES[kind] * args.scale)), Path(folder))


if __name__ == "__main__":
    main()
