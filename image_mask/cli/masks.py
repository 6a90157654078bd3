"""The `masks` command."""

import argparse
from pathlib import Path


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("masks", help="draw importance and masks for each level and method")
    parser.add_argument("sources", nargs="+", metavar="MODEL_OR_CONFIG", help="a model.pth, or a config")
    parser.add_argument("--image", required=True, type=Path)
    parser.add_argument("--out", required=True, type=Path, metavar="FIGURE.png")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    from image_mask.pictures.masks import draw_masks

    draw_masks(args.sources, args.image, args.out)
    print(f"The figure is {args.out}")
