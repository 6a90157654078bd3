import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from image_mask.data.loading import ImageError
from image_mask.errors import UserError
from image_mask.prediction.inputs import each_image, read_pixels

RGB = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
GREY = RGB[..., :1].repeat(3, 2)


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (RGB[..., 0], GREY),
        (RGB[..., :1], GREY),
        (RGB.astype(np.uint16) * 257, RGB),
        ((RGB.astype(np.uint16) << 8).astype(">u2"), RGB),
        (RGB.astype(np.float32), RGB),
        ((RGB + 0.5).clip(0, 255) / 255, RGB),
        (np.float32([[[200, 1, 0]]]), [[[200, 1, 0]]]),  # one range for all channels
        (RGB[..., 0] > 127, (GREY > 127) * 255),
        (np.uint8([[[9, 8, 7, 255], [9, 8, 7, 0]]]), [[[9, 8, 7], [255, 255, 255]]]),
        (Image.fromarray(RGB).convert("CMYK"), RGB),
        (Image.fromarray(RGB[..., 0].astype(np.uint16) * 257), GREY),
    ],
)
def test_every_kind_of_pixel_becomes_rgb(image, expected):
    pixels, _ = read_pixels(image)
    assert pixels.dtype == np.uint8
    np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_a_pil_image_is_turned_upright_like_its_file(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as opened:
        for source in (opened, tmp_path / name):
            pixels, size = read_pixels(source)
            np.testing.assert_array_equal(pixels, RGB)
            assert size == (7, 5)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.broadcast_to(np.uint8(0), (9000, 10_000, 3)), "1 to 89,000,000"),
        (Image.new("1", (10_000, 9000)), "1 to 89,000,000"),
        (np.zeros((0, 5, 3), np.uint8), "5 x 0 pixels"),
        (RGB.transpose(2, 0, 1), "1 to 4 channels"),
        (RGB.astype(np.int64), "range is unclear"),
    ],
)
def test_unusable_pixels_are_refused(image, message):
    with pytest.raises(ImageError, match=message):
        read_pixels(image)


def test_a_pil_image_whose_file_was_closed_is_named(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as image:
        pass
    with pytest.raises(ImageError, match=r"a\.png: cannot be read"):
        read_pixels(image)


def test_folders_are_listed_in_order_without_hidden_files(tmp_path):
    for name in ["b.JPG", "a.png", "._a.png", "notes.txt", "sub/c.heic", ".cache/d.jpg", "empty/notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [path.name for path in each_image(str(tmp_path))] == ["a.png", "b.JPG", "c.heic"]
    with pytest.raises(UserError, match="holds no images"):
        list(each_image(tmp_path / "empty"))
    with pytest.raises(UserError, match="not a Tensor"):
        list(each_image(torch.zeros(3, 4, 4)))
