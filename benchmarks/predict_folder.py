"""Times `Detector` on a folder against the bare model on the same images, already decoded and batched.

python benchmarks/predict_folder.py MODEL DIR [--images N] [--batch-size N] [--amp]
"""

import argparse
from collections import deque
from itertools import islice
from statistics import median
from unittest.mock import patch

import torch
from stopwatch import seconds

from image_mask.engine.memory import reuse_freed_memory
from image_mask.prediction.detector import Detector
from image_mask.prediction.inputs import each_image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("folder")
    parser.add_argument("--classes", nargs="+")
    parser.add_argument("--images", type=int, default=96)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--amp", action="store_true")
    args = parser.parse_args()

    reuse_freed_memory()
    detector = Detector.load(args.model, amp=args.amp)
    paths = list(islice(each_image(args.folder), args.images))

    def from_files() -> None:
        deque(detector.stream(paths, args.classes, batch_size=args.batch_size), maxlen=0)

    # This warms up, and records the batches that the model gets.
    with patch.object(detector.model, "test_step", wraps=detector.model.test_step) as step:
        from_files()
    batches = [call.args[0] for call in step.call_args_list]

    def bare() -> None:
        with (
            torch.no_grad(),
            torch.autocast(detector.device.type, detector.half_dtype, bool(detector.half_dtype)),
        ):
            for batch in batches:
                detector.model.test_step(batch)

    rounds = [(seconds(bare), seconds(from_files)) for _ in range(args.repeats)]
    alone, whole = (1000 * median(times) / len(paths) for times in zip(*rounds, strict=True))
    print(
        f"{len(paths)} images in {len(batches)} batches, {detector.device}, {torch.get_num_threads()} threads"
    )
    print(f"bare model  {alone:7.1f} ms an image")
    print(f"from files  {whole:7.1f} ms an image ({whole / alone - 1:+.1%})")


if __name__ == "__main__":
    main()
