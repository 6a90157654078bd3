"""Seeded scenes of simple objects on textured ground: data to try everything on, with no download."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from image_mask.data.geometry import overlap
from image_mask.data.painting import COLOURS, MATERIALS, SHAPES, background, paint, silhouette
from image_mask.data.records import SPLITS
from image_mask.files import write_json

DEFAULT_COUNTS = {"train": 240, "val": 30, "test": 30}
# Widths as shares of the scene's short side: 33 to 46 and 56 to 77 pixels at 192.
SIZES = {"small": (0.17, 0.24), "large": (0.29, 0.40)}
MOST_OVERLAP = 0.05
PLACEMENT_TRIES = 40
SMALLEST_SIDE = 32

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class SceneObject:
    shape: str
    colour: str
    size: str
    material: str
    box: Box  # x1, y1, x2, y2, tight around the object's pixels
    area: int  # the number of those pixels


@dataclass(frozen=True, eq=False)
class Scene:
    image: np.ndarray  # (H, W, 3) uint8 RGB
    objects: tuple[SceneObject, ...]


def make_scene(rng: np.random.Generator, size: tuple[int, int] = (192, 192)) -> Scene:
    """A scene of the given (width, height) with two to five objects."""
    if min(size) < SMALLEST_SIDE:
        raise ValueError(f"a scene needs at least {SMALLEST_SIDE} pixels a side, not {size}")
    canvas = background(rng, size)
    objects: list[SceneObject] = []
    wanted = rng.integers(2, 6)
    # A large object in the middle can leave no room for another, so a failed draw is made again.
    for _ in range(PLACEMENT_TRIES):
        shape, colour, size_name, material = (
            str(rng.choice(list(options))) for options in (SHAPES, COLOURS, SIZES, MATERIALS)
        )
        cover = silhouette(shape, round(rng.uniform(*SIZES[size_name]) * min(size)), rng.uniform(-0.3, 0.3))
        box = _free_place(rng, cover.shape, size, [other.box for other in objects])
        if box is not None:
            paint(canvas, box, cover, colour, material, rng)
            objects.append(SceneObject(shape, colour, size_name, material, box, int((cover >= 0.5).sum())))
        if len(objects) == wanted:
            break
    return Scene(canvas.clip(0, 255).astype(np.uint8), tuple(objects))


def write_scenes(
    root: str | Path,
    counts: Mapping[str, int] = DEFAULT_COUNTS,
    size: tuple[int, int] = (192, 192),
    seed: int = 0,
) -> Path:
    """Writes a COCO folder whose classes are the shapes. A scene depends on seed, split and number alone."""
    root = Path(root)
    categories = [{"id": number, "name": shape} for number, shape in enumerate(SHAPES, start=1)]
    for split, count in counts.items():
        (root / split).mkdir(parents=True, exist_ok=True)
        images: list[dict] = []
        annotations: list[dict] = []
        for image_id in range(1, count + 1):
            scene = make_scene(np.random.default_rng([seed, SPLITS.index(split), image_id]), size)
            name = f"{split}_{image_id:05d}.jpg"
            Image.fromarray(scene.image).save(root / split / name, quality=92)
            images.append({"id": image_id, "file_name": name, "width": size[0], "height": size[1]})
            for thing in scene.objects:
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **_annotation(thing)})
        info = {"description": f"Generated scenes, seed {seed}"}
        content = {"info": info, "images": images, "annotations": annotations, "categories": categories}
        write_json(root / "annotations" / f"instances_{split}.json", content)
    return root


def _annotation(thing: SceneObject) -> dict:
    x1, y1, x2, y2 = thing.box
    return {
        "category_id": SHAPES.index(thing.shape) + 1,
        "bbox": [x1, y1, x2 - x1, y2 - y1],
        "area": thing.area,
        "iscrowd": 0,
        "attributes": {"colour": thing.colour, "size": thing.size, "material": thing.material},
    }


def _free_place(
    rng: np.random.Generator, shape: tuple[int, ...], size: tuple[int, int], taken: list[Box]
) -> Box | None:
    height, width = shape
    for _ in range(PLACEMENT_TRIES):
        x, y = int(rng.integers(size[0] - width + 1)), int(rng.integers(size[1] - height + 1))
        box = (x, y, x + width, y + height)
        if all(overlap(box, other) <= MOST_OVERLAP for other in taken):
            return box
    return None
