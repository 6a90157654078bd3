"""The generated scenes, with descriptions and scene graphs, in Visual Genome's files."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, permutations
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from image_mask.data.geometry import Box
from image_mask.data.scenes import Scene, SceneObject, make_scene
from image_mask.files import write_json

SIDE = 128
RELATIONS = ("left of", "right of", "above", "below")


def relation(subject: Box, anchor: Box) -> str:
    """By the axis along which the boxes' centres lie further apart."""
    across, down = (subject[at] + subject[at + 2] - anchor[at] - anchor[at + 2] for at in (0, 1))
    return RELATIONS[across > 0] if abs(across) > abs(down) else RELATIONS[2 + (down > 0)]


def relations(things: Sequence[SceneObject]) -> Iterator[tuple[SceneObject, str, SceneObject]]:
    """Only the one object of its shape is an anchor, so that a phrase names it without doubt."""
    shapes = [thing.shape for thing in things]
    for subject, anchor in permutations(things, 2):
        if shapes.count(anchor.shape) == 1:
            yield subject, relation(subject.box, anchor.box), anchor


def descriptions(things: Sequence[SceneObject]) -> dict[str, SceneObject]:
    """Everything that can be said of the objects, each with one object that it is true of."""
    said = {}
    for thing in things:
        for count in range(3):
            for attributes in combinations((thing.size, thing.colour, thing.material), count):
                said[" ".join((*attributes, thing.shape))] = thing
    for subject, words, anchor in relations(things):
        for start in ("", f"{subject.colour} "):
            said[f"{start}{subject.shape} {words} {anchor.shape}"] = subject
    return said


def numbered_scene(number: int) -> Scene:
    return make_scene(np.random.default_rng([1, number]), (SIDE, SIDE))


def write_visual_genome(folder: Path, images: Path, numbers: Iterable[int], regions: int = 10) -> None:
    """A scene depends on its number alone. Its regions are a draw of those that fit one object only."""
    images.mkdir(parents=True, exist_ok=True)
    files: dict[str, list] = dict(image_data=[], region_descriptions=[], attributes=[], relationships=[])
    for number in numbers:
        scene = numbered_scene(number)
        Image.fromarray(scene.image).save(images / f"{number}.jpg", quality=95)
        said, again = descriptions(scene.objects), descriptions(scene.objects[::-1])
        phrases = [phrase for phrase, thing in said.items() if again[phrase] is thing]
        drawn = np.random.default_rng(number).permutation(phrases)[:regions].tolist()
        described = [dict(_place(said[each], "width", "height"), phrase=each) for each in drawn]
        related = [
            dict(subject=_object(subject), predicate=words, object=_object(anchor))
            for subject, words, anchor in relations(scene.objects)
        ]
        files["image_data"].append(dict(image_id=number, width=SIDE, height=SIDE))
        files["region_descriptions"].append(dict(id=number, regions=described))
        files["attributes"].append(dict(image_id=number, attributes=list(map(_object, scene.objects))))
        files["relationships"].append(dict(image_id=number, relationships=related))
    for name, records in files.items():
        write_json(folder / f"{name}.json", records)


def _place(thing: SceneObject, width: str, height: str) -> dict[str, Any]:
    x1, y1, x2, y2 = thing.box
    return {"x": x1, "y": y1, width: x2 - x1, height: y2 - y1}


def _object(thing: SceneObject) -> dict[str, Any]:
    attributes = [thing.colour, thing.size, thing.material]
    return dict(_place(thing, "w", "h"), names=[thing.shape], attributes=attributes)
