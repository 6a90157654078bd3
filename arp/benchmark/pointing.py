"""The pointing game's trials, by the protocol of the ARPGrounding authors' code."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from arp.benchmark.files import json_items, read_pickle, reading
from arp.benchmark.records import Photo, Question, clean, corners, words_of
from arp.benchmark.scene_graphs import Size, image_sizes
from image_mask.data.formats.fields import four_numbers, number, whole_number
from image_mask.data.geometry import Box, area, shared_area

SMALLEST_SHARE = 0.05  # of the image. The paper does not mention this filter, but its figures have it.
MAX_WORDS = 79
MENTION = re.compile(r"\[/EN#(\d+)/\S+\s([^\]]+)\]")


def _counts(box: Box, size: Size) -> bool:
    return area(box) > SMALLEST_SHARE * size[0] * size[1]


def read_ids(path: Path) -> list[str]:
    """A list with an image on each line, or the test set in Akbari's data_splits.pickle."""
    with reading(path):
        if path.suffix == ".pickle":
            return [str(each) for each in sorted(read_pickle(path)["test"])]
        return list(dict.fromkeys(Path(each).stem for each in path.read_text(encoding="utf-8-sig").split()))


def read_visual_genome(folder: Path, ids: list[str] | None) -> list[Photo]:
    sizes, photos, wanted = image_sizes(folder), [], set(ids or ())
    with reading(path := folder / "region_descriptions.json") as at:
        for at.record, image in enumerate(json_items(path), start=1):
            if ids is None or str(whole_number(image["id"], "id")) in wanted:
                photos.append(region_photo(image, sizes))
    return photos


def region_photo(image: dict[str, Any], sizes: Mapping[int, Size]) -> Photo:
    """From one record of region_descriptions.json."""
    image_id = whole_number(image["id"], "id")
    photo = Photo(f"{image_id}.jpg", size := sizes[image_id])
    for region in image["regions"]:
        phrase, box = words_of(region["phrase"]), corners(region, "width", "height")
        if 0 < len(phrase.split()) <= MAX_WORDS and _counts(box, size) and shared_area(box, (0, 0, *size)):
            photo.questions.append(Question("vg", (phrase,), (box,)))
    return photo


def read_flickr(folder: Path, ids: list[str]) -> list[Photo]:
    return [_flickr_photo(folder, image) for image in ids]


def _flickr_photo(folder: Path, image: str) -> Photo:
    """A trial for each chain of mentions, on the box around all of the chain's boxes."""
    sentences, annotation = folder / "Sentences" / f"{image}.txt", folder / "Annotations" / f"{image}.xml"
    if not (sentences.exists() and annotation.exists()):
        return Photo(f"{image}.jpg", fault="has no file in Sentences, or none in Annotations")
    mentions, boxes = defaultdict(list), defaultdict(list)
    with reading(sentences):
        for chain, phrase in MENTION.findall(sentences.read_text(encoding="utf-8-sig")):
            mentions[chain].append(clean(phrase))
        if not mentions:
            raise ValueError("has no marked phrase")
    with reading(annotation) as at:
        root = ElementTree.parse(annotation).getroot()
        size = number(root.findtext("size/width"), "width"), number(root.findtext("size/height"), "height")
        for at.record, thing in enumerate(root.findall("object[bndbox]"), start=1):
            sides = [number(thing.findtext(f"bndbox/{key}"), key) for key in ("xmin", "ymin", "xmax", "ymax")]
            for name in thing.findall("name"):
                boxes[(name.text or "").strip()].append(four_numbers([side - 1 for side in sides], "a box"))
    photo = Photo(f"{image}.jpg", size)
    for chain, phrases in mentions.items():
        if chain in boxes and _counts(boxes[chain][0], size):
            x1, y1, x2, y2 = zip(*boxes[chain], strict=True)
            photo.questions.append(
                Question("flickr", tuple(phrases), ((min(x1), min(y1), max(x2), max(y2)),))
            )
    return photo


def read_referit(folder: Path, ids: list[str]) -> list[Photo]:
    """The files of Hu's text_objseg, where a region's key is IMAGE_NUMBER."""
    with reading(path := folder / "referit_imsize.json"):
        sizes = {
            name: (number(w, "width"), number(h, "height")) for name, (w, h) in json_items(path, keyed=True)
        }
    with reading(path := folder / "referit_bbox.json"):
        boxes = {
            region: four_numbers(box, "[x1, y1, x2, y2]") for region, box in json_items(path, keyed=True)
        }
    photos = {f"{image}.jpg": Photo(f"{image}.jpg", sizes.get(f"{image}.jpg")) for image in ids}
    with reading(path := folder / "referit_query_all.json") as at:
        for at.record, queries in json_items(path, keyed=True):
            if (photo := photos.get(f"{at.record.partition('_')[0]}.jpg")) is None:
                continue
            if _counts(box := boxes[at.record], sizes[photo.name]):
                phrases = dict.fromkeys(filter(None, map(words_of, queries)))
                photo.questions += [Question("referit", (phrase,), (box,)) for phrase in phrases]
    return list(photos.values())
