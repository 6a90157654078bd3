"""The `eval` command."""

import argparse
import os
import re
from pathlib import Path

from image_mask.cli.values import count, whole_number
from image_mask.errors import UserError


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("eval", help="score a model on ARPGrounding or a pointing game")
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="clip, albef, meter, blip2 (each also with :PATH), noise, or a detector",
    )
    parser.add_argument("--annotations", metavar="DIR", type=Path, required=True)
    parser.add_argument("--images", metavar="DIR", type=Path, required=True)
    parser.add_argument("--work-dir", metavar="W", type=Path, help="default: work_dirs/MODEL_ANNOTATIONS")
    parser.add_argument("--ids", metavar="FILE", type=Path, help="score only the images that it lists")
    parser.add_argument("--allow-missing", action="store_true", help="score the images that can be scored")
    parser.add_argument("--truncate", action="store_true", help="cut phrases that are too long for the model")
    parser.add_argument(
        "--layer", metavar="N", type=whole_number, help="the attention layer that Grad-CAM reads"
    )
    parser.add_argument("--parse", action="store_true", help="ground each phrase's subject and anchor apart")
    parser.add_argument("--amp", action="store_true", help="mixed precision, where the device has it")
    parser.add_argument("--processes", metavar="N", type=count, default=1, help="one for each GPU")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from image_mask.cli.launch import run_processes

    in_group = "LOCAL_RANK" in os.environ
    if args.processes > 1 and not in_group:
        return run_processes("arp.cli", args.words, args.processes)

    from mmdet.registry import RUNNERS

    from arp.models import VLM_TYPES, parse_model
    from image_mask.engine.config import shipped_config
    from image_mask.engine.optim import use_amp

    kind, model = parse_model(args.model)
    if kind in VLM_TYPES:
        model.update(layer=args.layer, truncate=args.truncate)
    elif args.layer is not None:
        raise UserError(f"--layer applies to {', '.join(VLM_TYPES)} alone.")
    if args.parse:
        if model["type"] in ("NoiseMaps", "SavedBoxes"):
            raise UserError("--parse needs a model that can be asked new phrases.")
        model.update(parse=True)
    cfg = shipped_config(kind)
    cfg.model.update(model)
    paths = dict(annotations=str(args.annotations), images=str(args.images), ids=args.ids and str(args.ids))
    cfg.test_dataloader.dataset.update(paths, data_root="", allow_missing=args.allow_missing)
    name = re.sub(
        r"\W+", "_", f"{args.model[-80:]} {args.annotations.resolve().stem}{' parse' * args.parse}"
    ).strip("_")
    cfg.work_dir = str(args.work_dir or Path("work_dirs", name))
    cfg.launcher = "pytorch" if in_group else "none"
    if args.amp:
        use_amp(cfg)
    RUNNERS.build(cfg).test()
    return None
