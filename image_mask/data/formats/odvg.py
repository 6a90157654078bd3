"""Reads ODVG detection files: one JSON object a line, each an image with its boxes."""

import json
import reprlib
from collections import Counter
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from image_mask.data.formats.fields import (
    class_name,
    four_numbers,
    numbered_lines,
    stated_size,
    text,
    whole_number,
)
from image_mask.data.formats.layout import assign_splits, files_in, files_near, locate_images
from image_mask.data.records import ListedBox, ListedImage, Listing, Problem, split_named_in

BYTES_PROBED = 4096


def read(root: Path) -> Listing:
    listing = Listing()
    paths = [path for path in files_near(root, (".jsonl", ".json")) if is_odvg(path)]
    for split, path in assign_splits(root, paths, "ODVG", listing.problems).items():
        listing.splits[split] = _OdvgFile(root, path, listing).images
        locate_images(listing.splits[split], root, path, split)
    return listing


def is_odvg(path: Path) -> bool:
    """By content, as mmdet's converters name these files `.json`."""
    with path.open("rb") as file:
        start = file.read(BYTES_PROBED)
    if b'"instances"' in start or b'"regions"' in start:
        return b'"detection"' in start or b'"grounding"' in start
    # One that is named as annotations must be read, so that what is wrong with it is reported.
    return path.suffix.lower() == ".jsonl" and bool("odvg" in path.stem.lower() or split_named_in(path.stem))


class _OdvgFile:
    """A box's class is its `category`. The label map serves where a box has none."""

    def __init__(self, root: Path, path: Path, listing: Listing) -> None:
        self._path, self._listing = path, listing
        self._map_path, self._label_map = _find_label_map(root, path, listing)
        self._counts: Counter[tuple[int | None, str]] = Counter()
        self._by_file: dict[str, ListedImage] = {}
        for record, line in numbered_lines(path, listing.faults):
            try:
                self._add_image(json.loads(line), record)
            except (ValueError, RecursionError) as error:
                not_json = isinstance(error, json.JSONDecodeError)
                cause = f"is not one whole JSON object ({error})" if not_json else str(error)
                listing.faults.append(Problem(path, record, cause))
        self.images = list(self._by_file.values())
        self._list_classes()

    def _add_image(self, content: Any, record: str) -> None:
        match content:
            case {"detection": {"instances": list(instances)}}:
                pass
            case {"grounding": _}:
                raise ValueError("is a grounding record, with phrases; only detection records are read")
            case _:
                raise ValueError("has no 'detection' with a list of 'instances'")
        name = text(content.get("filename"), "filename").replace("\\", "/")
        size = stated_size(content.get("width"), content.get("height"))
        boxes = []
        for position, instance in enumerate(instances, start=1):
            try:
                boxes.append(self._read_box(instance, f"{record}, box {position}"))
            except ValueError as error:
                self._listing.faults.append(Problem(self._path, f"{record}, box {position}", str(error)))
        if image := self._by_file.get(name):
            known = {(box.name, box.corners) for box in image.boxes}
            image.boxes += [box for box in boxes if (box.name, box.corners) not in known]
            cause = f"{name} is listed again; its records are merged, and equal boxes used once"
            self._listing.problems.append(Problem(self._path, record, cause))
        else:
            self._by_file[name] = ListedImage(Path(name), self._path, size, boxes)

    def _read_box(self, instance: Any, record: str) -> ListedBox:
        if not isinstance(instance, dict):
            raise ValueError(f"is {reprlib.repr(instance)}, not an object")
        corners = four_numbers(instance.get("bbox"), "[x1, y1, x2, y2]")
        label = None if instance.get("label") is None else whole_number(instance["label"], "label")
        name = instance.get("category")
        if name in (None, "") and label is not None:
            if label not in self._label_map:
                raise ValueError(f"has no category, and no label map names label {label}")
            name = self._label_map[label]
        name = class_name(name, "category")
        self._counts[label, name] += 1
        return ListedBox(record, name, corners)

    def _list_classes(self) -> None:
        numbered = sorted((label, name) for label, name in self._counts if label is not None)
        for label, name in numbered:
            if self._map_path and (mapped := self._label_map.get(label)) != name:
                cause = (
                    f"is {repr(mapped) if mapped else 'missing'} here, but {name!r} in "
                    f"{self._counts[label, name]} boxes of {self._path.name}; the boxes' name is used"
                )
                self._listing.problems.append(Problem(self._map_path, f"label {label}", cause))
        used = {name.casefold() for _, name in self._counts}
        unused = [(label, name) for label, name in self._label_map.items() if name.casefold() not in used]
        self._listing.classes += [name for _, name in sorted(numbered + unused)]
        self._listing.classes += sorted(name for label, name in self._counts if label is None)


def _find_label_map(root: Path, file: Path, listing: Listing) -> tuple[Path | None, dict[int, str]]:
    """The nearest JSON file with "label" in its name. Of several, the one named most like `file`."""
    nearby = [path for folder in (file.parent, root) for path in files_in(folder, (".json",))]
    maps = [path for path in nearby if "label" in path.stem.lower() and not is_odvg(path)]
    if not maps:
        return None, {}
    path = max(
        maps,
        key=lambda path: (path.parent == file.parent, SequenceMatcher(None, path.stem, file.stem).ratio()),
    )
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError('expected {"0": "name", ...}')
        return path, {
            whole_number(key, "a label"): class_name(name, "a name") for key, name in content.items()
        }
    except (ValueError, RecursionError) as error:
        listing.problems.append(Problem(path, "", f"is not a label map, and is not used ({error})"))
        return None, {}
