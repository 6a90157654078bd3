"""Finds a folder's COCO files, the split that each stands for, and where its images lie."""

import json
import os
import re
from pathlib import Path
from typing import Any

from image_mask.data.formats.coco_records import CocoFile
from image_mask.data.formats.fields import subfolders, visible_entries
from image_mask.data.records import SPLITS, ListedImage, Listing, Problem, split_named_in, stop_on
from image_mask.errors import UserError

OTHER_TASKS = re.compile(r"captions|person_keypoints|panoptic|stuff|image_info")
ANNOTATION_NAME = re.compile(r"annotation|instances|coco|labels|^result$", re.IGNORECASE)
COCO_NAME = re.compile(r"_annotations\.coco|instances_.*|train|val|valid|test")
KEYS = ("images", "annotations", "categories")
NAMES_PROBED = 50


def read(root: Path, problems: list[Problem]) -> Listing | None:
    found = _find_files(root)
    if not found:
        return None
    listing = Listing()
    faults: list[Problem] = []
    for split, path in _assign_splits(root, list(found), problems).items():
        file = CocoFile(path, found.pop(path), problems, faults)
        _locate(file.images, _image_folders(root, path, split))
        listing.classes += file.category_ids
        listing.splits[split] = file.images
        listing.category_ids[split] = file.category_ids
    stop_on(faults, "broken annotation record")
    return listing


def _find_files(root: Path) -> dict[Path, dict]:
    found, broken = {}, []
    for path in (path for folder in (root, *subfolders(root)) for path in visible_entries(folder)):
        if path.suffix.lower() != ".json" or OTHER_TASKS.match(path.name):
            continue
        # Other JSON, such as a tool's settings, may be anything. What is named as annotations must parse.
        expected = bool(ANNOTATION_NAME.search(path.stem) or _split_of(root, path))
        try:
            content = json.loads(path.read_bytes(), object_hook=_without_outline)
        except (OSError, ValueError, RecursionError) as error:
            broken.append((expected, Problem(path, "", f"cannot be read as JSON ({error})")))
            continue
        present = [key for key in KEYS if isinstance(content, dict) and key in content]
        if len(present) >= 2:
            found[path] = content
        elif (present and expected) or COCO_NAME.fullmatch(path.stem):
            cause = "is not a COCO file, which is an object with 'images', 'annotations' and 'categories'"
            broken.append((True, Problem(path, "", cause)))
    if not found and not any(expected for expected, _ in broken) and any(root.glob("*/*.xml")):
        return {}
    stop_on([fault for expected, fault in broken if expected or not found], "broken annotation file")
    return found


def _without_outline(record: dict[str, Any]) -> dict[str, Any]:
    # Outlines would take 2 GB of memory for COCO's training set, and nothing here uses them.
    record.pop("segmentation", None)
    return record


def _split_of(root: Path, path: Path) -> str | None:
    return (split_named_in(path.parent.name) if path.parent != root else None) or split_named_in(path.stem)


def _assign_splits(root: Path, paths: list[Path], problems: list[Problem]) -> dict[str, Path]:
    files = {split: [path for path in paths if _split_of(root, path) == split] for split in (*SPLITS, None)}
    if files["train"]:
        problems += [Problem(path, "", "not read, as its name gives no split") for path in files[None]]
    else:
        files["train"] = files[None]
    if len(files["train"]) > 1:
        files["train"] = [path for path in files["train"] if "trainval" not in path.stem] or files["train"]
    for split in SPLITS:
        if len(files[split]) > 1:
            names = ", ".join(str(path.relative_to(root)) for path in files[split][:5])
            raise UserError(
                f"{root}: {len(files[split])} COCO files could be the {split} split ({names}). "
                "Keep one for each split, with train, val or test in its name or in its folder's."
            )
    return {split: files[split][0] for split in SPLITS if files[split]}


def _image_folders(root: Path, file: Path, split: str) -> list[Path]:
    """Where the file's images may be, the most particular places first."""
    subset = file.stem.removeprefix("instances_")
    places = [root / subset, root / "images" / subset]
    for folder in (*subfolders(root), *subfolders(root / "images")):
        if split_named_in(folder.name) == split:
            places += [folder, folder / "images", folder / "data"]
    places += [root / "images", file.parent, root]
    places += [folder for folder in subfolders(root) if split_named_in(folder.name) is None]
    return [place for place in places if place.is_dir()]


def _locate(images: list[ListedImage], folders: list[Path]) -> None:
    """Turns file names into paths, all under one folder."""
    probes = [image.path for image in images[:: max(1, len(images) // NAMES_PROBED)]]

    def path_in(folder: Path, name: Path, bare: bool) -> Path:
        return folder / (name.name if bare else name)

    # Label Studio writes the paths of the machine that it ran on, of which only the last part holds.
    options = [(folder, bare) for bare in (False, True) for folder in folders]
    # The first with any of the images, not the one with most: splits often number their files alike.
    holding = (o for o in options if any(os.path.isfile(path_in(o[0], name, o[1])) for name in probes))
    folder, bare = next(holding, options[0])
    for image in images:
        image.path = path_in(folder, image.path, bare)
