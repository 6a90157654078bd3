"""Writes results as they come, so that memory does not grow with the number of images."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from image_mask.errors import UserError
from image_mask.files import replacing
from image_mask.prediction.detections import Detections

PICTURES, RECORDS = "pictures", "predictions.json"
COCO_RESULTS, COCO_INDEX = "coco_results.json", "coco_index.json"
LONGEST_JPEG_SIDE = 65_500
LONGEST_STEM = 50  # characters of up to 4 bytes, in a name of at most 255


class JsonList:
    """A JSON list with an item on each line. Nothing is written before the first item or `close`."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self.write, self.is_empty = write, True

    def extend(self, items: Iterable[Any]) -> None:
        if lines := ",\n".join(map(json.dumps, items)):
            self.write(("[\n" if self.is_empty else ",\n") + lines)
            self.is_empty = False

    def close(self) -> None:
        self.write("[]\n" if self.is_empty else "\n]\n")


def check_output_folder(out: Path, inputs: Sequence[Path]) -> None:
    for folder in inputs:
        if folder.is_dir() and out.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{out}: lies inside the input folder {folder}. Choose a place outside it.")
    for name in (PICTURES, RECORDS, COCO_RESULTS, COCO_INDEX):
        if (out / name).exists():
            raise UserError(f"{out}: holds {name} already. Choose another --out.")


@contextmanager
def result_writer(out: Path, classes: Sequence[str]) -> Iterator[Callable[[Detections], None]]:
    """Gives a function that saves one image's results. The JSON files appear, whole, at the end."""
    with ExitStack() as stack:
        records_file, results_file, index_file = (
            stack.enter_context(stack.enter_context(replacing(out / name)).open("w", encoding="utf-8"))
            for name in (RECORDS, COCO_RESULTS, COCO_INDEX)
        )
        categories = [dict(id=number, name=name) for number, name in enumerate(classes, 1)]
        index_file.write(f'{{"categories": {json.dumps(categories)},\n"images": ')
        records, results, images = (JsonList(file.write) for file in (records_file, results_file, index_file))
        image_id = 0

        def save(found: Detections) -> None:
            nonlocal image_id
            image_id += 1
            _save_picture(found, out / PICTURES, image_id)
            records.extend(found.to_records())
            results.extend(found.to_coco(image_id))
            width, height = found.size
            images.extend([dict(id=image_id, file_name=str(found.path), width=width, height=height)])

        yield save
        for each in (records, results, images):
            each.close()
        index_file.write("}\n")


def _save_picture(found: Detections, folder: Path, image_id: int) -> None:
    """Numbered, as two input folders may use the same file name."""
    assert found.path is not None
    suffix = ".jpg" if max(found.size) <= LONGEST_JPEG_SIDE else ".png"
    with replacing(folder / f"{image_id:04}_{found.path.stem[:LONGEST_STEM]}{suffix}") as partial:
        found.annotate().save(partial, quality=90)
