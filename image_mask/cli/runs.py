"""The `train` and `test` commands."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from image_mask.cli.values import assignment, count, share, whole_number
from image_mask.errors import UserError
from image_mask.evaluation.odinw_sets import BENCHMARKS, DEFAULT_ROOT

if TYPE_CHECKING:
    from mmengine.config import Config


def add_config_options(parser: argparse._ActionsContainer) -> None:
    """The options that `configure` applies to a config."""
    parser.add_argument("--amp", action="store_true", help="mixed precision, where the device has it")
    parser.add_argument(
        "--alias",
        action="append",
        type=assignment,
        metavar="NAME=WORDS",
        help="prompt a class in other words",
    )
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        type=assignment,
        metavar="K=V",
        help="override the config",
    )


def add_commands(commands: argparse._SubParsersAction) -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument(
        "config", help="a config file, or a shipped config's name such as gdino_mini_image_rg"
    )
    shared.add_argument("--data", metavar="DIR", help="a folder of labelled images (default: the config's)")
    shared.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    add_config_options(shared)

    train = commands.add_parser("train", parents=[shared], help="train a detector")
    train.add_argument("--work-dir", metavar="W", type=Path, help="default: work_dirs/CONFIG_NAME")
    train.add_argument("--epochs", metavar="N", type=count, help="the schedule stretches to fit")
    train.add_argument("--seed", metavar="N", type=whole_number)
    train.add_argument(
        "--resume", action="store_true", help="go on from the work directory's last checkpoint"
    )
    subset = train.add_mutually_exclusive_group()
    subset.add_argument("--shots", metavar="K", type=count, help="train on a seeded draw of K images a class")
    subset.add_argument("--fraction", metavar="F", type=share, help="train on a seeded share of the images")
    train.set_defaults(run=run_train)

    test = commands.add_parser(
        "test", parents=[shared], help="score a detector on the test split, or else val"
    )
    test.add_argument("checkpoint", nargs="?", help="a MODEL (default: the work directory's model.pth)")
    test.add_argument("--work-dir", metavar="W", type=Path, help="default: test/ beside the checkpoint")
    test.add_argument("--show-dir", metavar="D", type=Path, help="draw the detections into this folder")
    test.add_argument(
        "--benchmark",
        nargs="+",
        action="extend",
        choices=BENCHMARKS,
        help=f"score zero-shot on ODinW's sets in --data (default: {DEFAULT_ROOT})",
    )
    test.set_defaults(run=run_test)


def configure(args: argparse.Namespace) -> Config:
    """The config with the options that both commands share."""
    from mmengine.config import DictAction

    from image_mask.engine.config import load_config, use_data
    from image_mask.engine.optim import use_amp

    parser = argparse.ArgumentParser()
    parser.add_argument("options", nargs="*", action=DictAction)
    cfg = load_config(args.config, parser.parse_args(["--", *(args.cfg_options or [])]).options)
    if args.data is not None:
        use_data(cfg, args.data)
    if args.alias:
        if "language_model" not in cfg.model:
            raise UserError("--alias does not apply: this detector reads no class names.")
        cfg.model.language_model.aliases = [tuple(pair.rsplit("=", 1)) for pair in args.alias]
    if args.amp and not use_amp(cfg):
        print("This CPU has no bf16, so --amp changes nothing.", file=sys.stderr)
    # Under torchrun, processes that did not join would each train a model of their own.
    cfg.launcher = "pytorch" if args.launcher == "none" and "LOCAL_RANK" in os.environ else args.launcher
    if cfg.launcher == "pytorch" and "RANK" not in os.environ:
        raise UserError("--launcher pytorch needs torchrun. Use tools/dist_train.sh or tools/dist_test.sh.")
    cfg.work_dir = str(args.work_dir or cfg.get("work_dir") or Path("work_dirs", Path(args.config).stem))
    return cfg


def run_train(args: argparse.Namespace) -> None:
    from image_mask.engine.checkpoints import MODEL_FILE
    from image_mask.engine.jobs import train

    cfg = configure(args)
    cfg.resume = args.resume or cfg.get("resume", False)
    if args.seed is not None:
        cfg.merge_from_dict({"randomness.seed": args.seed})
    metrics = train(cfg, args.epochs, args.shots, args.fraction)
    conclude(metrics, "Validation", f"The model is {Path(cfg.work_dir, MODEL_FILE)}")


def run_test(args: argparse.Namespace) -> None:
    from image_mask.engine.checkpoints import MODEL_FILE
    from image_mask.engine.jobs import holds_run, score
    from image_mask.engine.outputs import METRICS_FILE
    from image_mask.engine.zero_shot import score_odinw
    from image_mask.evaluation.odinw_summary import table

    if args.benchmark and args.data is None:
        args.data = DEFAULT_ROOT
    cfg = configure(args)
    if "runner_type" in cfg:  # as in mmdet's tools, the config's own runner does the whole job
        if args.benchmark:
            raise UserError(f"--benchmark does not apply: {args.config} is not a detector's config.")
        from mmdet.registry import RUNNERS

        cfg.load_from = args.checkpoint or cfg.get("load_from")
        RUNNERS.build(cfg).test()
        return
    model = Path(args.checkpoint or Path(cfg.work_dir, MODEL_FILE))
    work_dir = args.work_dir or (model.parent if model.is_file() else Path(cfg.work_dir))
    # Never a training run's own folder, where metrics.json has the validation figures.
    if args.work_dir is None or holds_run(work_dir):
        work_dir /= "odinw" if args.benchmark else "test"
    cfg.work_dir, where = str(work_dir), f"All figures are in {work_dir / METRICS_FILE}"
    if args.benchmark:
        benchmarks = sorted(set(args.benchmark))
        figures = score_odinw(cfg, str(model), benchmarks, args.show_dir)
        announce("\n\n".join([*(table(name, figures) for name in benchmarks), where]))
    else:
        conclude(score(cfg, str(model), args.show_dir), "Result", where)


def conclude(metrics: dict[str, float] | None, title: str, where: str) -> None:
    if metrics and "coco/bbox_mAP" in metrics:
        announce(f"{title}: AP {metrics['coco/bbox_mAP']:.3f}, AP50 {metrics['coco/bbox_mAP_50']:.3f}")
    announce(where)


def announce(text: str) -> None:
    from image_mask.engine.jobs import is_first_rank

    if is_first_rank():
        print(text)
