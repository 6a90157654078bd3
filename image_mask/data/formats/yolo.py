"""Reads YOLO folders: one text file for each image, with a line for each object."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from image_mask.data.formats.fields import numbered_lines, numbers, whole_number
from image_mask.data.formats.layout import files_in, subfolders
from image_mask.data.formats.yolo_description import Description, find_description
from image_mask.data.formats.yolo_splits import SplitFinder
from image_mask.data.records import SPLIT_WORDS, ListedBox, ListedImage, Listing, Problem, split_named_last

IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("labels", "annotations")
# A box may overhang its image, but a value beyond this is in pixels or per cent.
LARGEST_FRACTION = 1.5
OTHER_TEXT = re.compile(rf"(readme.*|licen[cs]e|classes|{'|'.join(SPLIT_WORDS)})\.txt", re.IGNORECASE)


def read(root: Path) -> Listing:
    listing = Listing()
    description = find_description(root, listing.faults)
    if description is None:
        return listing
    finder = SplitFinder(root, description, listing)
    labels_for = cache(_label_files)
    folders = finder.images_by_folder
    labelled = {f for f, images in folders.items() if any(path.stem in labels_for(f) for path in images)}
    for split, paths in finder.images(labelled).items():
        images = listing.splits[split] = []
        for path in paths:
            label_file = labels_for(path.parent).get(path.stem)
            if label_file is None:
                listing.problems.append(Problem(path, "", "has no label file; taken to show no object"))
            boxes = _read_labels(label_file, description, listing.faults) if label_file else []
            images.append(ListedImage(path, label_file or path, None, boxes, in_fractions=True))
    # Such as a VOC folder that comes with a list of classes.
    if not listing.faults and all(i.source == i.path for images in listing.splits.values() for i in images):
        return Listing(
            problems=[Problem(description.file, "", "names classes, but no image has YOLO labels")]
        )

    _note_unused_files(root, folders, labelled, labels_for, listing)
    listing.classes = list(description.names.values())
    _note_repeated_names(description, listing.problems)
    return listing


def _note_unused_files(
    root: Path,
    images_by_folder: dict[Path, list[Path]],
    labelled_folders: set[Path],
    labels_for: Callable[[Path], dict[str, Path]],
    listing: Listing,
) -> None:
    used = {image.path: image.source for images in listing.splits.values() for image in images}
    paired, label_files = set(used.values()), set[Path]()
    for folder, images in images_by_folder.items():
        parts = {part.lower() for part in folder.relative_to(root).parts}
        if folder in labelled_folders or not parts.isdisjoint(IMAGE_FOLDERS) or split_named_last([*parts]):
            spare = [path for path in images if path not in used]
            listing.problems += [Problem(path, "", "is in no split; left out") for path in spare]
            paired.update(labels_for(folder).get(path.stem, path) for path in spare)
        if folder in labelled_folders or "labels" in parts:
            label_files.update(labels_for(folder).values())
    unpaired = sorted(file for file in label_files - paired if not OTHER_TEXT.fullmatch(file.name))
    listing.problems += [Problem(file, "", "has no image; left out") for file in unpaired]


def _label_files(image_folder: Path) -> dict[str, Path]:
    """By stem: from `labels` in place of the last `images` in the path, or else from beside the images."""
    places = [image_folder]
    for folder in (image_folder, *image_folder.parents):
        if folder.name.lower() in IMAGE_FOLDERS:
            twins = [twin for twin in subfolders(folder.parent) if twin.name.lower() in LABEL_FOLDERS]
            places += [twin / image_folder.relative_to(folder) for twin in twins]
            break
    return {path.stem: path for place in places for path in files_in(place, (".txt",))}


def _read_labels(file: Path, description: Description, faults: list[Problem]) -> list[ListedBox]:
    boxes = []
    for record, line in numbered_lines(file, faults):
        try:
            boxes.append(_read_line(line.split(), record, description))
        except ValueError as error:
            faults.append(Problem(file, record, str(error)))
    return boxes


def _read_line(words: list[str], record: str, description: Description) -> ListedBox:
    # CVAT writes a track's number after the box.
    if description.has_keypoints or (len(words) == 6 and words[5].isdecimal()):
        words = words[:5]
    if len(words) < 5 or len(words) % 2 == 0:
        raise ValueError(f"has {len(words)} values, not 'class cx cy w h' or a class and a polygon's points")
    label = whole_number(words[0], "the class")
    if label not in description.names:
        count = len(description.names)
        raise ValueError(f"class {label} is not among the {count} of {description.file.name}, counted from 0")
    values = numbers(words[1:], "a coordinate")
    if max(values) > LARGEST_FRACTION:
        raise ValueError(f"{max(values):g} is not a fraction of the image's size, from 0 to 1")
    if len(values) == 4:
        x, y, width, height = values
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    else:
        corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    return ListedBox(record, description.names[label], corners)


def _note_repeated_names(description: Description, problems: list[Problem]) -> None:
    first: dict[str, int] = {}
    for label, name in description.names.items():
        if first.setdefault(name, label) != label:
            cause = f"is {name!r}, as class {first[name]} is; they become one class"
            problems.append(Problem(description.file, f"class {label}", cause))
