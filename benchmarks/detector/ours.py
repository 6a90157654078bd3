"""Times image-mask, by its shipped configs."""

from pathlib import Path

import common
import torch

import image_mask  # noqa: F401

# isort: split
from mmdet.registry import MODELS
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope

from image_mask.engine.config import load_config, use_data
from image_mask.engine.memory import reuse_freed_memory
from image_mask.engine.optim import use_amp
from image_mask.engine.runner import SafeRunner

case = common.job()
folder = Path(case["folder"])
size = "mini" if case["task"] == "epoch" else "swint"
cfg = load_config(f"gdino_{size}_baseline")
if size == "swint":
    cfg.model.train_all_proposals = False  # the same loss as the peer's
if case.get("amp"):
    use_amp(cfg)

if case["task"] == "epoch":
    use_data(cfg, str(folder / "scenes"))
    cfg.merge_from_dict(
        dict(work_dir=str(folder / "ours"), val_cfg=None, val_dataloader=None, val_evaluator=None)
    )
    cfg.train_cfg.max_epochs = 1
    common.finish(common.time_epoch(SafeRunner.from_cfg(cfg)))
    raise SystemExit

init_default_scope("mmdet")
reuse_freed_memory()  # as every command does
torch.manual_seed(0)
model = MODELS.build(cfg.model)
if case["task"] == "weights":
    model.init_weights()
    with torch.no_grad():  # so that no part of the model is switched off by a zero at the start
        for name, parameter in model.named_parameters():
            if not name.startswith(("backbone", "language_model")):
                parameter.add_(torch.randn_like(parameter) * (0.1 if "gamma" in name else 0.01))
        # Else the blanked border tokens can win every proposal, and two near ties can swap their queries.
        model.memory_trans_fc.bias.zero_()
        model.query_embedding.weight[1:] = model.query_embedding.weight[0]
    torch.save(model.state_dict(), folder / "weights.pth")
    common.finish([])
    raise SystemExit
model.load_state_dict(torch.load(folder / "weights.pth"))
times = common.time_mmdet_model(model, lambda: build_optim_wrapper(model, cfg.optim_wrapper), case)
if case.get("detections"):
    common.save_detections(model, case, folder / case["detections"])
common.finish(times)
