"""Opens image files. Sizes are (width, height); "upright" means after the EXIF orientation is applied."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from image_mask.errors import UserError

# Pillow warns of a decompression bomb from just above this.
MAX_PIXELS = 89_000_000
# Not all that Pillow knows: it would hand an EPS file named photo.jpg to Ghostscript.
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "AVIF", "PPM")
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif", ".ppm", ".pgm"}
)
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
JPEG_END = b"\xff\xd9"

Depth = Literal["header", "ending", "pixels"]


class ImageError(UserError):
    def __init__(self, path: str | Path, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = Path(path), cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class Header(NamedTuple):
    stored_size: tuple[int, int]
    orientation: int  # EXIF's 1 to 8; from 5 on, width and height change places

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.stored_size[::-1] if self.orientation >= 5 else self.stored_size


def read_image(path: str | Path) -> np.ndarray:
    """The upright image as (H, W, 3) uint8 RGB. Transparent parts lie on white."""
    return read_reduced(path, at_least=None)[0]


def read_reduced(path: str | Path, at_least: int | None) -> tuple[np.ndarray, tuple[int, int]]:
    """Like `read_image`, but a JPEG is decoded at 1/2, 1/4 or 1/8 if its long side keeps `at_least` pixels.

    Also returns the full upright size.
    """
    with _opened(path) as image:
        header = read_header(image)
        draft = None
        if at_least is not None:
            share = at_least / max(image.size)
            draft = image.draft(None, (math.ceil(image.width * share), math.ceil(image.height * share)))
        rgb = to_rgb(image)
        if draft is not None and draft[1] != (0, 0, *rgb.size):
            # Reduced sides are rounded up, so the photo fills only part of the last row and column.
            rgb = rgb.resize(rgb.size, Image.Resampling.BILINEAR, box=draft[1])
        if header.orientation in TO_UPRIGHT:
            rgb = rgb.transpose(TO_UPRIGHT[header.orientation])
        return np.array(rgb), header.upright_size


def inspect_image(path: Path, depth: Depth) -> Header:
    """Reads the header, and raises `ImageError` for damage that shows at the given depth.

    "ending" spares the decoding of a JPEG that ends as a JPEG should, which a truncated one does not.
    """
    with _opened(path) as image:
        header = read_header(image)
        if depth == "header" or (depth == "ending" and image.format == "JPEG" and _ends_as_jpeg(path)):
            return header
        if image.format == "PNG":
            image.verify()  # checksums, many times faster than decoding
        else:
            image.draft(None, (1, 1))
            image.load()
        return header


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    too_large = f"has more than {MAX_PIXELS:,} pixels; scale it down or cut it into tiles"
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(path, too_large)
            yield image
    except FileNotFoundError:
        raise ImageError(path, "no such image file") from None
    except UnidentifiedImageError:
        raise ImageError(path, f"not an image in a known format ({', '.join(FORMATS)})") from None
    except Image.DecompressionBombError:
        raise ImageError(path, too_large) from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ImageError(path, f"cannot be read ({getattr(error, 'strerror', None) or error})") from None


def read_header(image: Image.Image) -> Header:
    if image.format == "TIFF":  # Pillow turns these upright itself
        return Header(image.size, 1)
    # The base class's method, as PNG's own decodes the whole image in search of a trailing tag.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return Header(image.size, orientation if orientation in TO_UPRIGHT else 1)


def _ends_as_jpeg(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-len(JPEG_END), os.SEEK_END)
        return file.read() == JPEG_END


def to_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips these at 255, which leaves a 16-bit image white and a float one black.
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).astype(np.int64).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray((values * (255 if values.max() <= 1 else 1)).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
