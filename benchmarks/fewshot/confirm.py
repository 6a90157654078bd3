"""The chosen recipe, the tuned baseline and the papers' masks, on one data set's test split, at three seeds.

python benchmarks/fewshot/confirm.py DATA WORK_DIR ROW... [OPTION ...]

Differences are from the first row. Another order trains nothing again. Options go to `image-mask compare`.
"""

import sys
from itertools import takewhile

from candidates import RECIPE, Configs, compare, rates, steps

TUNED = rates(1e-3, backbone=0.6) | steps(1200) | dict(validations=1)
RIVALS = ("random_mask", "center_mask", "cluster_mask", "maskclip", "semmae")
BESIDE_MASKS = ("train_dataloader", "custom_hooks", "param_scheduler")
ROWS: Configs = {
    **{name: (f"image_mask::gdino_mini_{name}", TUNED) for name in ("baseline", "image", "image_rg")},
    **{name: (f"image_mask::ablations/gdino_mini_{name}", TUNED) for name in RIVALS},
    "baseline_2400": ("baseline", steps(2400)),
    "baseline_4800": ("baseline", steps(4800)),
    "fewshot": ("image_mask::gdino_mini_fewshot", dict(validations=1)),
    "unmasked": ("baseline", {key: RECIPE[key] for key in BESIDE_MASKS}),
}

data, work_dir, *words = sys.argv[1:]
rows = list(takewhile(ROWS.__contains__, words))
sys.exit(compare(ROWS, rows, data, work_dir, *words[len(rows) :]))
