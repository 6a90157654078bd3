"""What a user may pass as images, and each of those as upright RGB pixels."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from image_mask.data.loading import (
    MAX_PIXELS,
    SUFFIXES,
    TO_UPRIGHT,
    ImageError,
    read_header,
    read_reduced,
    to_rgb,
)
from image_mask.errors import UserError

Size = tuple[int, int]  # width, height
Source = str | os.PathLike | Image.Image | np.ndarray

# Photos that Pillow cannot open. They are listed all the same, so that each is named and not passed over.
UNREADABLE_SUFFIXES = frozenset({".heic", ".heif", ".jxl", ".dng"})


def each_image(images: Source | Iterable[Source]) -> Iterator[Source]:
    """One image after another, with each folder replaced by the images in and below it."""
    # An array or a tensor can be iterated, but its rows are not images.
    is_single = isinstance(images, str | bytes) or hasattr(images, "shape")
    for image in images if isinstance(images, Iterable) and not is_single else [images]:
        if not isinstance(image, Source):
            raise UserError(
                f"An image is a path, a PIL image or a numpy array, not a {type(image).__name__}."
            )
        if isinstance(image, str | os.PathLike) and os.path.isdir(image):
            yield from _folder_images(Path(image))
        else:
            yield image


def _folder_images(folder: Path) -> Iterator[Path]:
    unlisted: list[OSError] = []
    is_empty = True
    for parent, folders, names in os.walk(folder, onerror=unlisted.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if not name.startswith(".") and Path(name).suffix.lower() in SUFFIXES | UNREADABLE_SUFFIXES:
                is_empty = False
                yield Path(parent, name)
    # Reading these fails in turn, which names them as it does a broken image.
    yield from (Path(error.filename) for error in unlisted)
    if is_empty and not unlisted:
        raise UserError(f"{folder}: holds no images ({' '.join(sorted(SUFFIXES))})")


def path_of(image: Source) -> Path | None:
    return Path(image) if isinstance(image, str | os.PathLike) else None


def read_pixels(image: Source, at_least: int | None = None) -> tuple[np.ndarray, Size]:
    """Upright (H, W, 3) uint8 RGB and the full size. See `read_reduced` for `at_least`."""
    if isinstance(image, str | os.PathLike):
        return read_reduced(Path(image), at_least)
    rgb = _array_pixels(image) if isinstance(image, np.ndarray) else _pil_pixels(image)
    return rgb, (rgb.shape[1], rgb.shape[0])


def _check_size(name: str, width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ImageError(name, f"has {width} x {height} pixels; an image needs 1 to {MAX_PIXELS:,}")


def _pil_pixels(image: Image.Image) -> np.ndarray:
    name = getattr(image, "filename", None) or "PIL image"
    _check_size(name, *image.size)
    try:
        orientation, rgb = read_header(image).orientation, to_rgb(image)
        return np.asarray(rgb.transpose(TO_UPRIGHT[orientation]) if orientation in TO_UPRIGHT else rgb)
    # Pillow asserts that an image's file is still open.
    except (OSError, SyntaxError, ValueError, EOFError, AssertionError) as error:
        raise ImageError(name, f"cannot be read ({str(error) or 'its file is closed'})") from None


def _array_pixels(array: np.ndarray) -> np.ndarray:
    name = f"array of shape {array.shape}"
    if array.ndim not in (2, 3) or (array.ndim == 3 and not 1 <= array.shape[2] <= 4):
        raise ImageError(name, "must be (height, width) or (height, width, 1 to 4 channels)")
    height, width = array.shape[:2]
    _check_size(name, width, height)
    if array.dtype != np.uint8:
        if array.dtype.kind not in "bf" and array.dtype.name != "uint16":
            raise ImageError(name, f"is {array.dtype}, whose range is unclear; pass uint8, uint16 or floats")
        # Pillow has deep pixels in grey alone, so the channels go side by side through the rule for files.
        grey = array.reshape(height, -1).astype(np.uint16 if array.dtype.kind == "u" else np.float32)
        array = np.asarray(to_rgb(Image.fromarray(grey)).getchannel(0))
    array = array.reshape(height, width, -1)
    if array.shape[2] == 3:
        return array
    return _pil_pixels(Image.fromarray(array[..., 0] if array.shape[2] == 1 else array))
