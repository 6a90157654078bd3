"""What IMAGE (RG) adds to a training step of Swin-T. Usage: python benchmarks/detector/masking.py

Masked and plain steps of one model take turns, as the difference is smaller than that between two processes.
"""

from functools import partial
from statistics import median

import common

import image_mask  # noqa: F401

# isort: split
from mmdet.datasets import CocoDataset
from mmdet.registry import MODELS
from mmengine.device import get_device
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope

from image_mask.engine.config import load_config
from image_mask.engine.memory import reuse_freed_memory, saved_for_backward
from image_mask.models.gdino.detector import FastGroundingDINO

WARM_UP, PAIRS = 2, 7

MMLogger.get_instance("benchmark", log_level="ERROR")
init_default_scope("mmdet")
reuse_freed_memory()
cfg = load_config("gdino_swint_image_rg", {"model.train_all_proposals": False})  # as in run.py
model = MODELS.build(cfg.model)
model.init_weights()
wrapper = build_optim_wrapper(model.to(get_device()).train(), cfg.optim_wrapper)
kinds = FastGroundingDINO, type(model)


def measure(size: tuple[int, int]) -> None:
    batch = partial(common.mmdet_batch, dict(size=size, batch=1, classes=CocoDataset.METAINFO["classes"]))

    def step(kind: type) -> float:
        model.__class__ = kind
        return common.seconds(lambda: model.train_step(batch(), wrapper))

    def memory(kind: type) -> int:
        model.__class__ = kind
        return saved_for_backward(model, batch())

    pairs = [[step(kind) for kind in kinds] for _ in range(WARM_UP + PAIRS)][WARM_UP:]
    added = [masked / plain - 1 for plain, masked in pairs]
    print(
        f"{size[0]}x{size[1]}: {median(plain for plain, _ in pairs):.2f} s plain; masking adds "
        f"{median(added):.1%} ({min(added):.1%} to {max(added):.1%}, n={PAIRS}) and "
        f"{(memory(kinds[1]) - memory(kinds[0])) / 1e6:.0f} MB kept for the backward pass",
        flush=True,
    )


measure((480, 640))
measure((800, 1333))
