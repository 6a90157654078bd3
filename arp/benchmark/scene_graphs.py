"""Visual Genome's and GQA's scene graphs, one image at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arp.benchmark.files import json_items, reading
from arp.benchmark.records import corners, words_of
from image_mask.data.formats.fields import number, whole_number
from image_mask.data.geometry import Box
from image_mask.errors import UserError

Size = tuple[float, float]


@dataclass(frozen=True)
class Thing:
    name: str
    box: Box
    attributes: tuple[str, ...] = field(default=(), compare=False)


@dataclass
class Graph:
    """Visual Genome keeps `things` and `relations` in two files, so its graphs have one or the other."""

    image: str
    size: Size
    things: list[Thing]
    relations: list[tuple[Thing, str, Thing]]


class _Sizes(dict[int, Size]):
    def __missing__(self, image: int) -> Size:
        raise ValueError(f"image {image} is not in image_data.json")


def image_sizes(folder: Path) -> dict[int, Size]:
    sizes = _Sizes()
    with reading(path := folder / "image_data.json") as at:
        for at.record, image in enumerate(json_items(path), start=1):
            sizes[whole_number(image["image_id"], "image_id")] = _size(image)
    return sizes


def read_graphs(folder: Path) -> Iterator[Graph]:
    if gqa := sorted(folder.glob("*sceneGraphs.json")):
        for path in gqa:
            yield from _gqa(path)
    elif (folder / "image_data.json").exists():
        yield from _visual_genome(folder)
    else:
        raise UserError(
            f"{folder}: holds neither Visual Genome's image_data.json, attributes.json and "
            "relationships.json, nor GQA's *sceneGraphs.json."
        )


def _visual_genome(folder: Path) -> Iterator[Graph]:
    sizes = image_sizes(folder)
    for kind in ("attributes", "relationships"):
        with reading(path := folder / f"{kind}.json") as at:
            for at.record, image in enumerate(json_items(path), start=1):
                image_id = whole_number(image["image_id"], "image_id")
                graph = Graph(f"{image_id}.jpg", sizes[image_id], [], [])
                if kind == "attributes":
                    graph.things = [_thing(each) for each in image[kind]]
                else:
                    graph.relations = [
                        (_thing(each["subject"]), words_of(each["predicate"]), _thing(each["object"]))
                        for each in image[kind]
                    ]
                yield graph


def _gqa(path: Path) -> Iterator[Graph]:
    with reading(path) as at:
        for at.record, image in json_items(path, keyed=True):
            things, relations = {key: _thing(each) for key, each in image["objects"].items()}, []
            for key, each in image["objects"].items():
                edges = each.get("relations") or []
                for edge in edges.values() if isinstance(edges, dict) else edges:
                    relations.append((things[key], words_of(edge["name"]), things[str(edge["object"])]))
            yield Graph(f"{at.record}.jpg", _size(image), list(things.values()), relations)


def _size(image: dict[str, Any]) -> Size:
    return number(image.get("width"), "width"), number(image.get("height"), "height")


def _thing(record: dict[str, Any]) -> Thing:
    name = record["name"] if "name" in record else next(iter(record["names"]), "")
    return Thing(words_of(name), corners(record), tuple(map(words_of, record.get("attributes") or ())))
