"""Times stock mmdet 3.3 on transformers 4, in an environment that does not have image-mask.

Activation checkpointing is off. On a GPU, that environment needs a compiled mmcv. On a CPU, mmcv takes its
plain PyTorch path in any build, so mmcv-lite's missing `_ext` gets an empty stand-in.
"""

import importlib.util
import pkgutil
import sys
from pathlib import Path
from unittest.mock import MagicMock

import common
import torch

assert importlib.util.find_spec("image_mask") is None
pkgutil.find_loader = importlib.util.find_spec  # mmengine calls it, and Python 3.14 dropped it.
if not torch.cuda.is_available():
    sys.modules["mmcv._ext"] = MagicMock(__spec__=importlib.util.spec_from_loader("mmcv._ext", None))

from mmdet.registry import MODELS  # noqa: E402
from mmengine.hub import get_config  # noqa: E402
from mmengine.optim import build_optim_wrapper  # noqa: E402
from mmengine.registry import init_default_scope  # noqa: E402
from mmengine.runner import Runner  # noqa: E402

case = common.job()
folder = Path(case["folder"])
init_default_scope("mmdet")
cfg = get_config("mmdet::grounding_dino/grounding_dino_swin-t_finetune_16xb2_1x_coco.py")
cfg.model.backbone.with_cp, cfg.model.encoder.num_cp = False, 0
cfg.model.language_model.name = "google-bert/bert-base-uncased"
cfg.model.bbox_head.contrastive_cfg.update(log_scale="auto", bias=True)

if case["task"] != "epoch":
    model = MODELS.build(cfg.model)
    model.load_state_dict(torch.load(folder / "weights.pth"))
    times = common.time_mmdet_model(model, lambda: build_optim_wrapper(model, cfg.optim_wrapper), case)
    if case.get("detections"):
        common.save_detections(model, case, folder / case["detections"])
    common.finish(times)
    raise SystemExit

# The architecture and data pipeline of gdino_mini_baseline, from mmdet's own parts.
mini = case["mini"]
hidden = mini["encoder"]["ffn_channels"]
cfg.model.backbone = dict(type="ResNet", depth=18, out_indices=(1, 2, 3), frozen_stages=1, norm_eval=True)
cfg.merge_from_dict(
    {
        "model.neck.in_channels": mini["neck"]["in_channels"],
        "model.language_model.name": mini["language_model"]["name"],
        "model.num_queries": mini["num_queries"],
        "model.dn_cfg.group_cfg.num_dn_queries": mini["num_denoising"],
        "model.encoder.num_layers": mini["encoder"]["num_layers"],
        "model.encoder.layer_cfg.ffn_cfg.feedforward_channels": hidden,
        "model.encoder.text_layer_cfg.ffn_cfg.feedforward_channels": hidden // 2,
        "model.encoder.fusion_layer_cfg.embed_dim": hidden // 2,
        "model.encoder.fusion_layer_cfg.dropout": mini["encoder"]["fusion_dropout"],
        "model.decoder.num_layers": mini["decoder"]["num_layers"],
        "model.decoder.layer_cfg.ffn_cfg.feedforward_channels": hidden,
    }
)
model = MODELS.build(cfg.model)
model.language_model.requires_grad_(False)
dataset = dict(
    type="CocoDataset",
    data_root=str(folder / "scenes"),
    ann_file=case["annotations"],
    data_prefix=dict(img=case["images"]),
    metainfo=dict(classes=tuple(case["classes"])),
    return_classes=True,
    pipeline=[
        dict(type="LoadImageFromFile"),
        dict(type="LoadAnnotations"),
        dict(type="Resize", scale=(case["side"],) * 2, keep_ratio=True),
        dict(type="RandomFlip", prob=0.5),
        dict(type="PackDetInputs", meta_keys=("img_shape", "text", "custom_entities")),
    ],
)
runner = Runner(
    model,
    str(folder / "stock"),
    dict(batch_size=case["batch"], sampler=dict(type="DefaultSampler", shuffle=True), dataset=dataset),
    train_cfg=dict(by_epoch=True, max_epochs=1),
    optim_wrapper=cfg.optim_wrapper,
    default_scope="mmdet",
)
common.finish(common.time_epoch(runner))
