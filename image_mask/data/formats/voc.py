"""Reads Pascal VOC folders: one XML file for each image."""

from pathlib import Path, PureWindowsPath

# ElementTree loads no external entity, and its parser, expat, bounds the growth of internal ones.
from xml.etree import ElementTree

from image_mask.data.formats.fields import flag, number, stated_size, subfolders, text, visible_entries
from image_mask.data.loading import SUFFIXES
from image_mask.data.records import ListedBox, ListedImage, Listing, Problem, split_named_in, stop_on
from image_mask.errors import UserError

XML_FOLDERS = ("annotations", "labels", "xml", "xmls")
IMAGE_FOLDERS = ("jpegimages", "images", "pngimages")


def read(root: Path, problems: list[Problem]) -> Listing | None:
    listing = Listing()
    faults: list[Problem] = []
    for base, xml_files in _find_sets(root).items():
        folder_split = split_named_in(base.name) if base != root else None
        pictures = _index_images(base)
        in_use = set()
        for split, files in _split_files(base, xml_files, folder_split or "train", problems, faults).items():
            for file in files:
                if image := _read_file(file, pictures, xml_files, faults):
                    listing.splits.setdefault(split, []).append(image)
                    in_use.add(image.path)
        spare = sorted({path for path in pictures.values() if path.stem not in xml_files} - in_use)
        if spare:
            cause = f"{len(spare)} images have no XML file and are left out, such as {spare[0].name}"
            problems.append(Problem(spare[0].parent, "", cause))
    stop_on(faults, "broken annotation record")
    images = (image for split in listing.splits.values() for image in split)
    listing.classes = sorted({box.name for image in images for box in image.boxes})
    return listing if listing.splits else None


def _places(base: Path, names: tuple[str, ...]) -> list[Path]:
    return [*(folder for folder in subfolders(base) if folder.name.lower() in names), base]


def _find_sets(base: Path, depth: int = 2) -> dict[Path, dict[str, Path]]:
    """Each folder that holds a set of XML files (`VOCdevkit/VOC2007`, `train`), with the files by stem."""
    for place in _places(base, XML_FOLDERS + IMAGE_FOLDERS):
        files = {path.stem: path for path in visible_entries(place) if path.suffix.lower() == ".xml"}
        if files and (place != base or _index_images(base)):
            return {base: files}
    sets: dict[Path, dict[str, Path]] = {}
    for folder in subfolders(base) if depth else []:
        sets |= _find_sets(folder, depth - 1)
    return sets


def _index_images(base: Path) -> dict[str, Path]:
    """The set's images, both by name and by stem."""
    index: dict[str, Path] = {}
    for place in _places(base, IMAGE_FOLDERS + XML_FOLDERS):
        for path in visible_entries(place):
            if path.suffix.lower() in SUFFIXES:
                index.setdefault(path.name, path)
                index.setdefault(path.stem, path)
    return index


def _split_files(
    base: Path, xml_files: dict[str, Path], default_split: str, problems: list[Problem], faults: list[Problem]
) -> dict[str, list[Path]]:
    lists = {}
    for path in (*visible_entries(base / "ImageSets"), *visible_entries(base / "ImageSets" / "Main")):
        name = {"valid": "val", "validation": "val"}.get(path.stem.lower(), path.stem.lower())
        if path.suffix.lower() == ".txt" and name in ("train", "trainval", "val", "test", "default"):
            lists[name] = _read_list(path, xml_files, problems, faults)
    splits = {split: lists[split] for split in ("train", "val", "test") if lists.get(split)}
    if "train" not in splits:
        held_out = {file for files in splits.values() for file in files}
        pool = lists.get("trainval") or lists.get("default") or xml_files.values()
        splits.setdefault(default_split, [file for file in pool if file not in held_out])
    unlisted = sorted(set(xml_files.values()).difference(*splits.values()))
    if unlisted:
        cause = (
            f"{len(unlisted)} XML files are in no split's list and are left out, such as {unlisted[0].name}"
        )
        problems.append(Problem(base / "ImageSets", "", cause))
    return splits


def _read_list(
    path: Path, xml_files: dict[str, Path], problems: list[Problem], faults: list[Problem]
) -> list[Path]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: not UTF-8 text ({error})") from None
    files: dict[Path, None] = {}
    for line_number, line in enumerate(lines, start=1):
        if not (name := line.strip()):
            continue
        file = xml_files.get(name) or xml_files.get(PureWindowsPath(name).stem)
        if file is None:
            faults.append(Problem(path, f"line {line_number}", f"there is no {name}.xml"))
        elif file in files:
            problems.append(Problem(path, f"line {line_number}", f"{name} is listed again; it is used once"))
        else:
            files[file] = None
    return list(files)


def _read_file(
    file: Path, pictures: dict[str, Path], xml_files: dict[str, Path], faults: list[Problem]
) -> ListedImage | None:
    try:
        annotation = ElementTree.fromstring(file.read_bytes())
        if annotation.tag.rpartition("}")[2] != "annotation":
            raise ValueError(f"it starts with <{annotation.tag}>, not <annotation>")
        size = stated_size(_field(annotation, "size/{*}width"), _field(annotation, "size/{*}height"))
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        faults.append(Problem(file, "", f"cannot be read as Pascal VOC XML ({error})"))
        return None

    # <filename> goes stale when files are renamed, so the XML file's own name comes first.
    stated = PureWindowsPath(_field(annotation, "filename") or f"{file.stem}.jpg")
    path = pictures.get(file.stem + stated.suffix) or pictures.get(file.stem)
    if path is None and stated.stem not in xml_files:
        path = pictures.get(stated.name)
    if path is None:
        folder = next(iter(pictures.values()), file).parent
        path = folder / (file.stem + (stated.suffix or ".jpg"))  # reported with the other missing images

    image = ListedImage(path, file, size)
    for position, element in enumerate(annotation.iterfind("{*}object"), start=1):
        try:
            image.boxes.append(_read_object(element, f"object {position}"))
        except ValueError as error:
            faults.append(Problem(file, f"object {position}", str(error)))
    return image


def _read_object(element: ElementTree.Element, record: str) -> ListedBox:
    # Taken as written. The VOC challenge counted pixels from 1, but labelling tools differ, and a file
    # does not say which it follows.
    x1, y1, x2, y2 = (
        number(_field(element, f"bndbox/{{*}}{tag}"), f"<{tag}>") for tag in ("xmin", "ymin", "xmax", "ymax")
    )
    difficult = flag(_field(element, "difficult"), "<difficult>")
    return ListedBox(record, text(_field(element, "name"), "<name>"), (x1, y1, x2, y2), difficult=difficult)


def _field(element: ElementTree.Element, path: str) -> str | None:
    return element.findtext("{*}" + path, default="").strip() or None
