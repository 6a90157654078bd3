"""The `predict` command."""

import argparse
import sys
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from image_mask.cli.terminal import show
from image_mask.cli.values import proportion
from image_mask.errors import UserError

if TYPE_CHECKING:
    from image_mask.prediction.detections import Detections


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("predict", help="find objects in images")
    parser.add_argument("model", metavar="MODEL", help="a model.pth, or the name of published weights")
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_DIR")
    prompt = parser.add_mutually_exclusive_group()
    prompt.add_argument("--classes", nargs="+", metavar="NAME", help="default: the trained classes")
    prompt.add_argument("--text", metavar="PHRASE", help="free text, taken as one phrase")
    parser.add_argument(
        "--threshold", type=proportion, metavar="T", help="default: the model's own, or else 0.3"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="save pictures, JSON and COCO results here")
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")
    parser.add_argument("--amp", action="store_true", help="mixed precision, where the device has it")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    stdout = sys.stdout
    with redirect_stdout(sys.stderr):  # mmengine logs to standard output
        predict(args, stdout)


def predict(args: argparse.Namespace, stdout: TextIO) -> None:
    from tqdm import tqdm

    from image_mask.prediction.inputs import each_image
    from image_mask.prediction.outputs import JsonList, check_output_folder, result_writer
    from image_mask.prediction.prompt import wanted_names

    if args.out:
        check_output_folder(args.out, args.images)
    total = sum(1 for _ in each_image(args.images))

    # These take seconds, so only once the paths have been found sound.
    from image_mask.engine.memory import reuse_freed_memory
    from image_mask.prediction.detector import Detector

    reuse_freed_memory()
    detector = Detector.load(args.model, amp=args.amp)
    broken = 0

    def name_broken(error: UserError) -> None:
        nonlocal broken
        broken += 1
        tqdm.write(f"skipped {error}", sys.stderr)

    results = detector.stream(args.images, args.classes, args.text, args.threshold, on_error=name_broken)
    names = wanted_names(detector.classes, args.classes, args.text)
    records = JsonList(partial(show, stdout))
    with ExitStack() as stack:
        save = stack.enter_context(result_writer(args.out, names)) if args.out else None
        # On a terminal, the results show the progress themselves.
        for found in tqdm(results, total=total, unit="image", leave=False, disable=stdout.isatty() or None):
            if args.json:
                records.extend(found.to_records())
            else:
                show(stdout, describe(found))
            if save:
                save(found)
    if args.json:
        records.close()
    if args.out:
        print(f"The results are in {args.out}", file=sys.stderr)
    if broken:
        raise UserError(f"{broken} of {total} images could not be read.")


def describe(found: Detections) -> str:
    lines = [f"{found.path}: {len(found) or 'nothing'} found"]
    width = max(map(len, found.labels), default=0)
    for label, confidence, box in zip(found.labels, found.scores, found.boxes, strict=True):
        lines.append(f"  {label:{width}}  {confidence:.2f}  [{', '.join(f'{side:.0f}' for side in box)}]")
    return "\n".join(lines) + "\n"
