"""Time a caft step beside the plain form, at the real sizes with random weights, and compare the gradients.

    python benchmarks/grounding/caft_step.py COCO_CAPTIONS.json PHOTOS [--cases clip:8 albef:1 ...]

A case is a model and a batch size. Both forms resize, tokenize, and run forward and backward; the
optimizer's update, which is the same and comes once in many batches, is left out. They take turns.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from mmengine.device import get_device
from PIL import Image
from plain import Plain

from arp.caft.model import Caft
from arp.caft.texts import add_texts
from arp.models import RANDOM, VLM_TYPES
from arp.models.vlm import squash
from image_mask.engine.memory import reuse_freed_memory

sys.path.append(str(Path(__file__).resolve().parents[1]))

from stopwatch import seconds


def compare(kind: str, photos: list[Image.Image], pair: list[list[str]], rounds: int) -> None:
    model = Caft(dict(type=VLM_TYPES[kind], weights=RANDOM)).to(get_device())
    vlm = model.vlm
    weights = {name.removeprefix("clip.").removeprefix("blip."): w for name, w in vlm.named_parameters()}

    def ours() -> torch.Tensor:
        squashed = [squash(np.asarray(photo), vlm.side, vlm.resample) for photo in photos]
        return model.losses(squashed, pair)["overlap_loss"]

    def plain() -> torch.Tensor:
        ids = ([vlm.tokenize(text)[0] for text in texts] for texts in pair)
        return Plain(weights, vlm.layer).caft_loss(kind, photos, *ids, vlm.side)

    def step(form: Callable[[], torch.Tensor]) -> float:
        model.zero_grad()
        return seconds(lambda: form().backward())

    gradients = []
    for form in (plain, ours):  # also the warm-up
        step(form)
        gradients.append(
            torch.cat(
                [w.grad.flatten() if w.grad is not None else w.new_zeros(w.numel()) for w in weights.values()]
            )
        )
    gap = (gradients[1] - gradients[0]).double().norm() / gradients[0].double().norm()
    del gradients
    slow, fast = map(statistics.median, zip(*((step(plain), step(ours)) for _ in range(rounds)), strict=True))
    print(
        f"{kind:6} batch {len(photos):3}: plain {slow:6.3g} s, ours {fast:5.3g} s ({slow / fast:.1f}x); "
        f"the gradients differ by {gap:.0e} of their length",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("captions", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--cases", nargs="+", default=["clip:8", "clip:32", "albef:1", "albef:6"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    reuse_freed_memory()  # for both forms
    add_texts(args.captions, texts := {})
    for kind, batch in (case.split(":") for case in args.cases):
        names = sorted(texts)[: int(batch)]
        photos = [Image.open(args.photos / name).convert("RGB") for name in names]
        compare(kind, photos, [[texts[name][at] for name in names] for at in (0, 1)], args.rounds)


if __name__ == "__main__":
    main()
