import json

import pytest
from PIL import Image

import image_mask  # noqa: F401  (must precede mmdet, whichever test file is run alone)


@pytest.fixture
def write_image():
    def write(path, size=(64, 48), orientation=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        exif = Image.Exif()
        if orientation:
            exif[0x0112] = orientation
        Image.effect_noise(size, 60).convert("RGB").save(path, exif=exif)
        return path

    return write


@pytest.fixture
def write_coco(tmp_path, write_image):
    """Writes 64x48 images 0.jpg, 1.jpg, ... with one box of each class. `edit` may change the content."""

    def write(file="train/_annotations.coco.json", folder=None, names=("cat", "dog"), count=2, edit=None):
        path = tmp_path / file
        content = {
            "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
            "images": [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in range(count)],
            "annotations": [
                {"id": n * len(names) + c, "image_id": n, "category_id": c, "bbox": [10 + c, 5, 20, 30]}
                for n in range(count)
                for c in range(len(names))
            ],
        }
        for image in content["images"]:
            write_image((path.parent if folder is None else tmp_path / folder) / image["file_name"])
        if edit:
            edit(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
        return path

    return write
