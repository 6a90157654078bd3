"""The configs that were tried for the few-shot recipe."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from image_mask.cli import main
from image_mask.engine.config import shipped_config

Change = dict[str, Any]
Configs = dict[str, tuple[str, Change]]  # each with its parent, and what it changes there

RECIPE = shipped_config("gdino_mini_fewshot").to_dict()
IMPORTS = dict(custom_imports=dict(imports=["image_mask", "collage", "masking_variants"]))
AVERAGE = {key: RECIPE[key] for key in ("custom_hooks", "param_scheduler")}
PAPERS, LIGHT = (0.3, 0.4, 0.5), (0.1, 0.15, 0.2)
AT_STAGES = dict(ratios=(0.1, 0.1, 0.15, 0.2), where="stages")
LOAD, ANNOTATE, RESIZE, ZOOM, COLOUR, FLIP, FILTER, *PACK = RECIPE["train_pipeline"]


def steps(count: int) -> Change:
    return dict(train_steps=dict(least=count, most=count))


def rates(rate: float, backbone: float) -> Change:
    multipliers = dict(custom_keys=dict(backbone=dict(lr_mult=backbone)))
    return dict(optim_wrapper=dict(optimizer=dict(lr=rate), paramwise_cfg=multipliers))


def pipeline(*middle: Change, at_least: int = LOAD["at_least"]) -> Change:
    whole = [dict(LOAD, at_least=at_least), ANNOTATE, RESIZE, *middle, *PACK]
    return dict(train_dataloader=dict(dataset=dict(pipeline=whole)))


def crops(*size: int) -> Change:
    crop = dict(type="RandomCrop", crop_size=size, allow_negative_crop=True)
    pad = dict(type="Pad", size=size, pad_val=dict(img=(114, 114, 114)))
    return pipeline(dict(ZOOM, type="Rescale"), crop, COLOUR, FLIP, pad, FILTER)


def masks(
    method: str, ratios: tuple = PAPERS, where: str = "neck", own: Any = (), **variation: Any
) -> Change:
    masking = dict(variation, method=dict(own, type=method), ratios=ratios, where=where, probability=0.5)
    return dict(model=dict(type="MaskedDetector", detector="FastGroundingDINO", masking=masking))


CANDIDATES: Configs = {
    "baseline": ("image_mask::gdino_mini_baseline", steps(600) | IMPORTS | dict(validations=1)),
    "baseline_300": ("baseline", steps(300)),
    "baseline_1200": ("baseline", steps(1200)),
    "baseline_backbone": ("baseline", rates(5e-4, backbone=1.2)),
    "baseline_rate": ("baseline", rates(1e-3, backbone=0.6)),
    "baseline_rate_1200": ("baseline_rate", steps(1200)),
    "baseline_rate_2400": ("baseline_rate", steps(2400)),
    "augmented": ("baseline", crops(288, 224)),
    "augmented_backbone": ("augmented", rates(5e-4, backbone=1.2)),
    "augmented_average": ("augmented", AVERAGE),
    "augmented_rfgam": ("augmented", masks("RFGAM")),
    "augmented_stages": ("augmented", masks("ThresholdMask", **AT_STAGES)),
    "both": ("augmented_backbone", AVERAGE),
    "both_1200": ("both", steps(1200)),
    "both_collage": ("both", pipeline(dict(type="Collage"), COLOUR, at_least=320)),
    "both_rate": ("both", rates(1e-3, backbone=0.6)),
    "both_square": ("both_rate", crops(256, 256)),
    "both_zoom": ("both_rate", pipeline(ZOOM, COLOUR, FLIP, FILTER)),
    "mask_end": ("both", masks("ThresholdMask", until=0.6)),
    "mask_rescale": ("both_zoom", masks("ThresholdMask", rescale=True)),
    "mask_agreement": ("both_zoom", masks("ThresholdMask", agreement=5.0)),
    "mask_boxes": ("both_zoom", masks("BoxGuidedMask", LIGHT)),
    "mask_soft": ("both_zoom", masks("RFGAM", LIGHT, own=dict(delta=1.5, k0=1.0))),
    "mask_stages": ("both_zoom", masks("ThresholdMask", own=dict(gamma=0.25), **AT_STAGES)),
}


def compare(known: Configs, names: Iterable[str], data: str, work_dir: str, *options: str) -> int:
    """`image-mask compare` at 5 shots."""
    (folder := Path(work_dir, "configs")).mkdir(parents=True, exist_ok=True)
    for name, (parent, change) in known.items():
        lines = (f"{key} = {value!r}\n" for key, value in (dict(_base_=f"{parent}.py") | change).items())
        (folder / f"{name}.py").write_text("".join(lines))
    configs = [str(folder / f"{name}.py") for name in names]
    common = ["--shots", "5", "--amp", "--cover", "0.3"]
    return main(["compare", *configs, "--data", data, "--work-dir", work_dir, *common, *options])
