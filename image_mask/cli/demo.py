"""The `demo` command: train, score and draw, on generated scenes or on a folder."""

import argparse
import itertools
from pathlib import Path

SCENE_COUNTS = {"train": 600, "val": 24, "test": 48}


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("demo", help="train IMAGE (RG) in minutes, score it and draw pictures")
    parser.add_argument(
        "--data", metavar="DIR", help="a folder of labelled images (default: generated scenes)"
    )
    parser.add_argument("--work-dir", metavar="W", type=Path, help="default: a new folder in work_dirs")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from image_mask.cli import build_parser
    from image_mask.data.folder import cached_folder
    from image_mask.data.scenes import write_scenes

    numbered = (Path("work_dirs", f"demo{number}") for number in itertools.count(1))
    work_dir = args.work_dir or next(path for path in numbered if not path.exists())
    config, data = ("gdino_mini_image_rg", args.data) if args.data else ("demo", work_dir / "scenes")
    if not args.data and not data.exists():
        write_scenes(data, SCENE_COUNTS)
    *_, scored = cached_folder(data).splits.values()
    shared = [config, "--data", data, "--work-dir", work_dir]
    for words in (
        ["train", *shared],
        ["test", *shared, "--show-dir", work_dir / "predictions"],
        ["masks", work_dir / "model.pth", "--image", scored[0].path, "--out", work_dir / "masks.png"],
    ):
        step = build_parser().parse_args([str(word) for word in words])
        step.run(step)
    print(f"The predictions are drawn in {work_dir / 'predictions'}")
