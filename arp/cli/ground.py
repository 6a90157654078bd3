"""The `ground` command."""

import argparse
import json
import re
import sys
from pathlib import Path

from image_mask.cli.terminal import show


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("ground", help="show where a model sees each phrase in a photo")
    parser.add_argument(
        "model", metavar="MODEL", help="clip, albef, meter or blip2, or one of them with :PATH"
    )
    parser.add_argument("image", metavar="IMAGE", type=Path)
    parser.add_argument("phrases", metavar="PHRASE", nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, help="save an overlay for each phrase here")
    parser.add_argument("--json", action="store_true", help="print JSON alone on standard output")
    parser.add_argument("--amp", action="store_true", help="mixed precision, where the device has it")
    parser.add_argument("--truncate", action="store_true", help="cut phrases that are too long for the model")
    parser.add_argument(
        "--no-parse", dest="parse", action="store_false", help="the model's own heatmap of each whole phrase"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> None:
    import numpy as np

    from arp.grounding.overlay import locate, overlay
    from image_mask.data.loading import read_image
    from image_mask.files import replacing, require_absent
    from image_mask.pictures.boxes import draw_boxes

    photo = read_image(args.image)
    slugs = [re.sub(r"\W+", "_", phrase)[:40].strip("_") for phrase in args.phrases]
    paths = [
        args.out / f"{args.image.stem[:40]}_{n}_{slug}.jpg" for n, slug in enumerate(slugs, 1) if args.out
    ]
    require_absent(*paths)

    from arp import Grounder  # takes seconds, so only once the input has been found sound

    grounder = Grounder.load(args.model, amp=args.amp, truncate=args.truncate)
    ((grids, size),) = grounder.coarse(photo, [args.phrases], args.parse)
    records, lines = [], []
    for index, phrase in enumerate(args.phrases):
        (heatmap,) = grounder.enlarge(grids[index : index + 1], size)  # one at a time, in flat memory
        peak, box = locate(heatmap) or (None, None)
        records.append(dict(image=str(args.image), phrase=phrase, peak=peak, box=box))
        lines.append(f"{phrase}: " + (f"peak {peak}, box {box}" if box else "the map is flat"))
        if paths:
            boxes = np.array([box] if box else []).reshape(-1, 4)
            picture = draw_boxes(overlay(photo, heatmap), boxes, None, np.zeros(len(boxes), int), [phrase])
            with replacing(paths[index]) as partial:
                picture.save(partial)
    show(sys.stdout, (json.dumps(records) if args.json else "\n".join(lines)) + "\n")
    if paths:
        print(f"The overlays are in {args.out}", file=sys.stderr)
