"""Reads and checks a folder of images and annotations, whatever its format. Nothing is written to it."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from image_mask.data.boxes import make_sample
from image_mask.data.formats import coco, voc
from image_mask.data.loading import Depth, Header, ImageError, inspect_image
from image_mask.data.records import SPLITS, DataFolder, Listing, Problem, Sample, first_few, stop_on
from image_mask.errors import UserError

__all__ = ["DataFolder", "Problem", "Sample", "cached_folder", "read_folder"]

FORMATS = {"COCO": coco.read, "VOC": voc.read}
MOST_IMAGES_DECODED = 2000
VALIDATION_SHARE = 0.2
MOST_IMAGES_HELD_OUT = 2000

_cache: dict[Path, DataFolder] = {}


def read_folder(root: str | Path, *, check_images: bool = True, for_training: bool = True) -> DataFolder:
    """Raises `UserError` for what would stop a run; lesser matters are in the result's `problems`.

    Args:
        check_images: If false, only the images' headers are read. The result is the same.
        for_training: If false, a folder with nothing to train on is accepted.
    """
    root = Path(root).expanduser()
    problems: list[Problem] = []
    listing = _list_annotations(root, problems)
    headers = _inspect_images(listing, check_images)
    classes = tuple(dict.fromkeys(listing.classes))
    labels = {name: label for label, name in enumerate(classes)}
    splits = {
        split: [
            make_sample(
                image,
                headers[image.path],
                index if image.image_id is None else image.image_id,
                labels,
                problems,
            )
            for index, image in enumerate(images)
        ]
        for split, images in listing.splits.items()
        if images
    }
    _note_shared_images(root, splits, problems)
    if "train" in splits and "val" not in splits:
        splits["train"], splits["val"] = _hold_out(root, splits["train"], problems)
        listing.category_ids["val"] = listing.category_ids.get("train", {})
    splits = {split: splits[split] for split in SPLITS if split in splits}
    folder = DataFolder(root, classes, splits, problems, listing.category_ids)
    if for_training:
        _require_training_boxes(folder)
    _note_untrained_classes(folder)
    return folder


def cached_folder(root: str | Path, *, check_images: bool = True, for_training: bool = True) -> DataFolder:
    """`read_folder`, once in a process for each folder. Callers share the result and must not change it."""
    key = Path(root).expanduser().resolve()
    if key not in _cache:
        _cache[key] = read_folder(root, check_images=check_images, for_training=for_training)
    elif for_training:
        _require_training_boxes(_cache[key])
    return _cache[key]


def _list_annotations(root: Path, problems: list[Problem]) -> Listing:
    try:
        if not root.is_dir():
            raise UserError(
                f"{root}: {'is a file, not a folder' if root.exists() else 'no such data folder'}"
            )
        for read in FORMATS.values():
            if listing := read(root, problems):
                return listing
    except OSError as error:
        raise UserError(f"{error.filename or root}: cannot be read ({error.strerror})") from None
    raise UserError(
        f"{root}: no {' or '.join(FORMATS)} annotations found. Expected a COCO .json file in it or one level "
        "down, or Pascal VOC .xml files in Annotations/ or beside the images."
    )


def _inspect_images(listing: Listing, check_images: bool) -> dict[Path, Header]:
    paths = list(dict.fromkeys(image.path for images in listing.splits.values() for image in images))
    depth: Depth = "pixels" if len(paths) <= MOST_IMAGES_DECODED else "ending"

    def inspect(path: Path) -> Header | Problem:
        try:
            return inspect_image(path, depth if check_images else "header")
        except ImageError as error:
            return Problem(path, "", error.cause)

    with ThreadPoolExecutor() as pool:
        results = dict(zip(paths, pool.map(inspect, paths), strict=True))
    stop_on(
        [fault for fault in results.values() if isinstance(fault, Problem)], "missing or unreadable image"
    )
    return {path: header for path, header in results.items() if isinstance(header, Header)}


def _trained_labels(sample: Sample) -> set[int]:
    return set(sample.labels[~sample.ignore].tolist())


def _hold_out(
    root: Path, samples: list[Sample], problems: list[Problem]
) -> tuple[list[Sample], list[Sample]]:
    """Draws validation images from the training split, never taking a class's last training image."""
    wanted = min(max(1, round(VALIDATION_SHARE * len(samples))), MOST_IMAGES_HELD_OUT)
    images_left = Counter(label for sample in samples for label in _trained_labels(sample))
    # Sorted first, so that the draw does not depend on the order of the annotation file.
    candidates = sorted(samples, key=lambda sample: sample.path)
    random.Random(0).shuffle(candidates)
    # One image with boxes goes first, as a split of negatives alone has no AP.
    first = next(
        (s for s in candidates if min(map(images_left.__getitem__, _trained_labels(s)), default=0) > 1), None
    )
    if first is None:
        problems.append(Problem(root, "", "no val split, and too few images to make one; val repeats train"))
        return samples, samples
    held: set[Sample] = set()
    for sample in (first, *candidates):
        labels = _trained_labels(sample)
        if len(held) < wanted and sample not in held and all(images_left[label] > 1 for label in labels):
            held.add(sample)
            images_left.subtract(labels)
    cause = f"no val split; {len(held)} of the {len(samples)} training images are held out for it (seed 0)"
    problems.append(Problem(root, "", cause))
    return [s for s in samples if s not in held], [s for s in samples if s in held]


def _require_training_boxes(folder: DataFolder) -> None:
    if "train" not in folder.splits:
        found = " and ".join(folder.splits) or "no images"
        raise UserError(f"{folder.root}: no training boxes, as there is no train split (found: {found})")
    if not any(folder.box_counts("train").values()):
        images = len(folder.splits["train"])
        raise UserError(f"{folder.root}: no training boxes in {images} images{first_few(folder.problems)}")


def _note_shared_images(root: Path, splits: dict[str, list[Sample]], problems: list[Problem]) -> None:
    trained = {sample.path for sample in splits.get("train", [])}
    for split in ("val", "test"):
        if shared := [sample.path for sample in splits.get(split, []) if sample.path in trained]:
            cause = f"{len(shared)} {split} images are also in train, such as {shared[0].name}"
            problems.append(Problem(root, "", cause))


def _note_untrained_classes(folder: DataFolder) -> None:
    """A class that is scored but never trained on is often a misspelling."""
    if "train" not in folder.splits:
        return
    trained = folder.box_counts("train")
    for split in list(folder.splits)[1:]:
        names = [
            repr(name) for name, count in folder.box_counts(split).items() if count and not trained[name]
        ]
        if names:
            shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
            folder.problems.append(Problem(folder.root, "", f"boxes in {split} but none in train: {shown}"))
