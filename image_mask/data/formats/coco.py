"""Finds a folder's COCO files, the split that each stands for, and where its images lie."""

import json
import re
from pathlib import Path
from typing import Any

from image_mask.data.formats.coco_records import CocoFile
from image_mask.data.formats.layout import assign_splits, files_near, locate_images, split_of
from image_mask.data.formats.odvg import is_odvg
from image_mask.data.records import Listing, Problem

OTHER_TASKS = re.compile(r"captions|person_keypoints|panoptic|stuff|image_info")
ANNOTATION_NAME = re.compile(r"annotation|instances|coco|labels|^result$", re.IGNORECASE)
COCO_NAME = re.compile(r"_annotations\.coco|instances_.*|train|val|valid|test")
KEYS = ("images", "annotations", "categories")


def read(root: Path) -> Listing:
    listing = Listing()
    found = _find_files(root, listing)
    for split, path in assign_splits(root, list(found), "COCO", listing.problems).items():
        file = CocoFile(path, found.pop(path), listing.problems, listing.faults)
        locate_images(file.images, root, path, split)
        listing.classes += file.category_ids
        listing.splits[split] = file.images
        listing.category_ids[split] = file.category_ids
    return listing


def _find_files(root: Path, listing: Listing) -> dict[Path, dict]:
    found = {}
    doubtful: list[Problem] = []
    for path in files_near(root, (".json",)):
        if OTHER_TASKS.match(path.name) or is_odvg(path):
            continue
        # Other JSON, such as a tool's settings, may be anything. What is named as annotations must parse.
        expected = bool(ANNOTATION_NAME.search(path.stem) or split_of(root, path))
        try:
            content = json.loads(path.read_bytes(), object_hook=_without_outline)
        except (OSError, ValueError, RecursionError) as error:
            fault = Problem(path, "", f"cannot be read as JSON ({error})")
            (listing.faults if expected else doubtful).append(fault)
            continue
        present = [key for key in KEYS if isinstance(content, dict) and key in content]
        if len(present) >= 2:
            found[path] = content
        elif (present and expected) or COCO_NAME.fullmatch(path.stem):
            cause = "is not a COCO file, which is an object with 'images', 'annotations' and 'categories'"
            listing.faults.append(Problem(path, "", cause))
    if not found:
        listing.problems += doubtful
    return found


def _without_outline(record: dict[str, Any]) -> dict[str, Any]:
    # Outlines would take 2 GB of memory for COCO's training set, and nothing here uses them.
    record.pop("segmentation", None)
    return record
