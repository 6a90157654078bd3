"""Draws the ground and the objects of a scene. A canvas is (H, W, 3) float32 RGB, from 0 to 255."""

import numpy as np
from PIL import Image, ImageDraw

SHAPES = ("circle", "square", "triangle", "star")
COLOURS = {
    "red": (215, 45, 40),
    "orange": (245, 135, 25),
    "yellow": (245, 215, 40),
    "green": (40, 170, 70),
    "blue": (40, 95, 220),
    "purple": (150, 60, 195),
}
MATERIALS = ("rubber", "metal", "wood")
GROUNDS = ((196, 184, 160), (150, 156, 162), (92, 98, 106), (134, 146, 126), (206, 208, 210), (118, 104, 94))
SUPERSAMPLING = 4


def background(rng: np.random.Generator, size: tuple[int, int]) -> np.ndarray:
    """Mottled stone, plain or laid in boards or tiles, in colours that no object has."""
    width, height = size
    light = sum(
        weight * _noise(rng, size, cells, cells) for cells, weight in ((3, 0.07), (12, 0.04), (64, 0.03))
    )
    y, x = np.ogrid[:height, :width]
    angle, spacing = rng.uniform(0, np.pi), rng.uniform(0.12, 0.25) * min(size)
    for turn in range(rng.integers(3)):
        across = x * np.cos(angle + turn * np.pi / 2) + y * np.sin(angle + turn * np.pi / 2)
        light = light - 0.1 * np.clip(1.5 - np.abs(across % spacing - spacing / 2), 0, 1)
    ground = GROUNDS[rng.integers(len(GROUNDS))] + rng.uniform(-8, 8, 3)
    return (ground * (1 + np.asarray(light)[..., None])).astype(np.float32)


def silhouette(shape: str, width: int, angle: float) -> np.ndarray:
    """How much of each pixel the shape covers, from 0 to 1, cut tightly. `angle` is in radians."""
    corners = {"circle": 64, "square": 4, "triangle": 3, "star": 10}[shape]
    turns = angle + 2 * np.pi * np.arange(corners) / corners + (np.pi / 4 if shape == "square" else 0)
    radii = np.where(np.arange(corners) % 2, 0.48, 1.0) if shape == "star" else 1.0
    points = np.stack([radii * np.sin(turns), -radii * np.cos(turns)], axis=1)
    points -= points.min(axis=0)
    points *= width * SUPERSAMPLING / points.max()
    drawing = Image.new("L", (width * SUPERSAMPLING,) * 2)
    ImageDraw.Draw(drawing).polygon(points.ravel().tolist(), fill=255)
    cover = drawing.reduce(SUPERSAMPLING)
    visible = cover.point(lambda value: value >= 64).getbbox()
    return np.asarray(cover.crop(visible), dtype=np.float32) / 255


def paint(
    canvas: np.ndarray,
    box: tuple[int, int, int, int],
    cover: np.ndarray,
    colour: str,
    material: str,
    rng: np.random.Generator,
) -> None:
    """Lays a silhouette on the canvas at `box`, lit from the upper left."""
    x1, y1, x2, y2 = box
    height, width = cover.shape
    drop = max(1, width // 24)
    shaded = canvas[y1 + drop : y2 + drop, x1 + drop : x2 + drop]
    shaded *= 1 - 0.25 * cover[: shaded.shape[0], : shaded.shape[1], None]

    slope = (np.linspace(0, 0.5, height)[:, None] + np.linspace(0, 0.5, width))[..., None]
    surface = (COLOURS[colour] + rng.uniform(-10, 10, 3)) * (1.1 - 0.25 * slope)
    if material == "metal":
        gleam = 0.75 * np.exp(-(((slope - 0.4) / 0.06) ** 2)) + 0.35 * np.exp(
            -(((slope - 0.56) / 0.025) ** 2)
        )
        surface += (255 - surface) * gleam
    elif material == "wood":
        grain = np.sin(np.linspace(0, 40, height)[:, None] + 1.5 * _noise(rng, (width, height), 3, 4))
        surface *= 0.88 + 0.13 * grain[..., None]
    patch = canvas[y1:y2, x1:x2]
    patch += (surface - patch) * cover[..., None]


def _noise(rng: np.random.Generator, size: tuple[int, int], columns: int, rows: int) -> np.ndarray:
    coarse = Image.fromarray(rng.standard_normal((rows, columns), dtype=np.float32))
    return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))
