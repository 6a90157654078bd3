import numpy as np
import pytest
from PIL import Image, ImageOps

from image_mask.data import loading
from image_mask.data.loading import inspect_image, read_image, read_reduced
from image_mask.errors import UserError


def palette_image():
    image = Image.new("P", (8, 4), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("image", "suffix", "rgb"),
    [
        (Image.new("L", (8, 4), 90), "jpg", (90, 90, 90)),
        (Image.new("1", (8, 4), 1), "png", (255, 255, 255)),
        (Image.new("RGBA", (8, 4), (200, 0, 0, 255)), "png", (200, 0, 0)),
        (Image.new("RGBA", (8, 4), (200, 0, 0, 0)), "png", (255, 255, 255)),
        (Image.new("CMYK", (8, 4), (255, 0, 0, 0)), "jpg", (0, 255, 255)),
        (palette_image(), "png", (10, 20, 30)),
        (Image.new("I;16", (8, 4), 0x4000), "png", (64, 64, 64)),
        (Image.new("I;16B", (8, 4), 0x4040), "tif", (64, 64, 64)),
        (Image.new("F", (8, 4), 0.2), "tif", (51, 51, 51)),
    ],
)
def test_every_mode_becomes_rgb(tmp_path, image, suffix, rgb):
    image.save(tmp_path / f"a.{suffix}")
    pixels = read_image(tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels, np.full((4, 8, 3), rgb, np.uint8), strict=True)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_agrees_with_pillow_and_with_the_header(tmp_path, write_image, suffix, orientation):
    path = write_image(tmp_path / f"a.{suffix}", orientation=orientation)
    with path.open("rb") as file:
        expected = ImageOps.exif_transpose(Image.open(file)).convert("RGB")
    np.testing.assert_array_equal(read_image(path), expected)
    assert inspect_image(path, "pixels").upright_size == ((48, 64) if orientation > 4 else (64, 48))


@pytest.mark.parametrize(
    ("at_least", "long_side"), [(50, 100), (100, 100), (101, 200), (401, 800), (900, 800)]
)
def test_reduced_decoding_keeps_the_long_side(tmp_path, write_image, at_least, long_side):
    pixels, size = read_reduced(write_image(tmp_path / "a.jpg", (800, 240), orientation=6), at_least)
    assert (len(pixels), size) == (long_side, (240, 800))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp"])
def test_truncation_is_found(tmp_path, write_image, suffix):
    path = write_image(tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[:-200])
    for read in (read_image, lambda path: inspect_image(path, "ending")):
        with pytest.raises(UserError, match=rf"a\.{suffix}: "):
            read(path)


def test_too_many_pixels(tmp_path, write_image, monkeypatch):
    monkeypatch.setattr(loading, "MAX_PIXELS", 3000)
    with pytest.raises(UserError, match=r"a\.jpg: has more than 3,000 pixels"):
        read_image(write_image(tmp_path / "a.jpg"))


def test_postscript_is_not_opened(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", "EPS")
    with pytest.raises(UserError, match="not an image in a known format"):
        read_image(tmp_path / "a.jpg")
