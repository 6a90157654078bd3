"""Reads Pascal VOC folders: one XML file for each image."""

from collections.abc import Collection
from pathlib import Path, PureWindowsPath

# ElementTree loads no external entity, and its parser, expat, bounds the growth of internal ones.
from xml.etree import ElementTree

from image_mask.data.formats.fields import class_name, enclosing, flag, number, numbered_lines, stated_size
from image_mask.data.formats.layout import files_in, folders_under, subfolders
from image_mask.data.loading import SUFFIXES
from image_mask.data.records import ListedBox, ListedImage, Listing, Problem, split_named_in, split_named_last

XML_FOLDERS = ("annotations", "labels", "xml", "xmls")
IMAGE_FOLDERS = ("jpegimages", "images", "pngimages")


def read(root: Path) -> Listing:
    listing = Listing()
    for base, xml_files in _find_sets(root).items():
        folder_split = split_named_in(base.name) if base != root else None
        pictures = _index_images(base)
        in_use = set()
        for split, keys in _split_keys(base, xml_files, folder_split or "train", listing).items():
            for key in keys:
                if image := _read_file(key, pictures, xml_files, listing.faults):
                    listing.splits.setdefault(split, []).append(image)
                    in_use.add(image.path)
        described = {key.rpartition("/")[2] for key in xml_files}
        spare = sorted(path for path in set(pictures.values()) - in_use if path.stem not in described)
        listing.problems += [Problem(path, "", "has no XML file; left out") for path in spare]
    images = (image for split in listing.splits.values() for image in split)
    listing.classes = sorted({box.name for image in images for box in image.boxes})
    return listing


def _places(base: Path, names: tuple[str, ...]) -> list[Path]:
    return [*(folder for folder in subfolders(base) if folder.name.lower() in names), base]


def _keyed_files(base: Path, place: Path, suffixes: Collection[str]) -> dict[Path, str]:
    """Each file's key is its path from `place` without the suffix. CVAT keeps a task's subfolders."""
    keys: dict[Path, str] = {}
    for folder in [place] if place == base else folders_under(place):
        prefix = "".join(f"{part}/" for part in folder.relative_to(place).parts)
        keys |= {path: prefix + path.stem for path in files_in(folder, suffixes)}
    return keys


def _find_sets(base: Path, depth: int = 2) -> dict[Path, dict[str, Path]]:
    """Each folder that holds a set of XML files (`VOCdevkit/VOC2007`, `train`), with the files by key."""
    for place in _places(base, XML_FOLDERS + IMAGE_FOLDERS):
        files = {key: path for path, key in _keyed_files(base, place, (".xml",)).items()}
        if files and (place != base or _index_images(base)):
            return {base: files}
    sets: dict[Path, dict[str, Path]] = {}
    for folder in subfolders(base) if depth else []:
        sets |= _find_sets(folder, depth - 1)
    return sets


def _index_images(base: Path) -> dict[str, Path]:
    """The set's images by key, both with and without their suffix."""
    index: dict[str, Path] = {}
    for place in _places(base, IMAGE_FOLDERS + XML_FOLDERS):
        for path, key in _keyed_files(base, place, SUFFIXES).items():
            index.setdefault(key + path.suffix, path)
            index.setdefault(key, path)
    return index


def _split_keys(
    base: Path, xml_files: dict[str, Path], default_split: str, listing: Listing
) -> dict[str, list[str]]:
    lists = {}
    for path in (*files_in(base / "ImageSets", (".txt",)), *files_in(base / "ImageSets" / "Main", (".txt",))):
        name = {"valid": "val", "validation": "val"}.get(path.stem.lower(), path.stem.lower())
        if name in ("train", "trainval", "val", "test", "default"):
            lists[name] = _read_list(path, xml_files, listing)
    splits = {split: lists[split] for split in ("train", "val", "test") if lists.get(split)}
    if "train" not in splits:
        held_out = set().union(*splits.values())
        for key in lists.get("trainval") or lists.get("default") or xml_files:
            if key not in held_out:
                named = None if lists else split_named_last(key.split("/")[:-1])
                splits.setdefault(named or default_split, []).append(key)
    unlisted = sorted(set(xml_files).difference(*splits.values()))
    listing.problems += [Problem(xml_files[key], "", "is in no split's list; left out") for key in unlisted]
    return splits


def _read_list(path: Path, xml_files: dict[str, Path], listing: Listing) -> list[str]:
    keys: dict[str, None] = {}
    for record, name in numbered_lines(path, listing.faults):
        key = name if name in xml_files else PureWindowsPath(name).stem
        if key not in xml_files:
            listing.faults.append(Problem(path, record, f"there is no {name}.xml"))
        elif key in keys:
            listing.problems.append(Problem(path, record, f"{name} is listed again; it is used once"))
        else:
            keys[key] = None
    return list(keys)


def _read_file(
    key: str, pictures: dict[str, Path], xml_files: dict[str, Path], faults: list[Problem]
) -> ListedImage | None:
    file = xml_files[key]
    try:
        annotation = _parse(file)
        size = stated_size(
            _field(annotation.find("size"), "width"), _field(annotation.find("size"), "height")
        )
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        faults.append(Problem(file, "", f"cannot be read as Pascal VOC XML ({error})"))
        return None

    # <filename> goes stale when files are renamed, so the XML file's own name comes first.
    stated = PureWindowsPath(_field(annotation, "filename") or f"{file.stem}.jpg")
    path = pictures.get(key + stated.suffix) or pictures.get(key) or pictures.get(file.stem)
    if path is None and stated.stem not in xml_files:
        path = pictures.get(stated.name)
    if path is None:
        folder = next(iter(pictures.values()), file).parent
        path = folder / (key + (stated.suffix or ".jpg"))  # reported with the other missing images

    image = ListedImage(path, file, size)
    for position, element in enumerate(annotation.findall("object"), start=1):
        try:
            image.boxes.append(_read_object(element, f"object {position}"))
        except ValueError as error:
            faults.append(Problem(file, f"object {position}", str(error)))
    return image


def _parse(file: Path) -> ElementTree.Element:
    source = file.read_bytes()
    annotation = ElementTree.fromstring(source)
    if annotation.tag.startswith("{") or b"xmlns" in source:
        # Searching by plain tags runs in C, and by `{*}tag` in Python, many times slower.
        for element in annotation.iter():
            element.tag = element.tag.rpartition("}")[2]
    if annotation.tag != "annotation":
        raise ValueError(f"it starts with <{annotation.tag}>, not <annotation>")
    return annotation


def _read_object(element: ElementTree.Element, record: str) -> ListedBox:
    # Taken as written. The VOC challenge counted pixels from 1, but labelling tools differ, and a file
    # does not say which it follows.
    box = element.find("bndbox")
    x1, y1, x2, y2 = [number(_field(box, tag), f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax")]
    attributes = {_field(each, "name"): _field(each, "value") for each in element.iter("attribute")}
    corners = enclosing((x1, y1, x2, y2), attributes.get("rotation"))
    difficult = flag(_field(element, "difficult"), "<difficult>")
    return ListedBox(record, class_name(_field(element, "name"), "<name>"), corners, difficult=difficult)


def _field(element: ElementTree.Element | None, tag: str) -> str | None:
    return None if element is None else element.findtext(tag, "").strip() or None
