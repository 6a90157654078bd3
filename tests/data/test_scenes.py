import itertools

import numpy as np
import pytest

from image_mask.data import scenes
from image_mask.data.folder import read_folder
from image_mask.data.painting import SHAPES, silhouette
from image_mask.data.scenes import make_scene, write_scenes


def test_written_scenes_read_back_without_problems(tmp_path):
    folder = read_folder(write_scenes(tmp_path, {"train": 12, "val": 3, "test": 2}, size=(128, 96), seed=4))
    assert (folder.classes, folder.problems) == (SHAPES, [])
    assert [len(samples) for samples in folder.splits.values()] == [12, 3, 2]
    sample, scene = folder.splits["val"][0], make_scene(np.random.default_rng([4, 1, 1]), (128, 96))
    assert (sample.width, sample.height) == (128, 96)
    assert sample.boxes.tolist() == [list(thing.box) for thing in scene.objects]
    assert [SHAPES[label] for label in sample.labels] == [thing.shape for thing in scene.objects]


def test_the_seed_decides_and_splits_differ(tmp_path):
    def pictures(name, seed):
        root = write_scenes(tmp_path / name, {"train": 2, "val": 2}, seed=seed)
        return {path.read_bytes() for path in root.rglob("*.jpg")}

    first = pictures("a", 0)
    assert first == pictures("b", 0)
    assert len(first | pictures("c", 1)) == 8


@pytest.mark.parametrize(("shape", "share"), [("circle", np.pi / 4), ("square", 1), ("triangle", 3**0.5 / 4)])
def test_silhouettes_have_their_shapes_area(shape, share):
    assert silhouette(shape, 80, 0).sum() / 80**2 == pytest.approx(share, abs=0.01)


@pytest.mark.parametrize("seed", range(20))
def test_boxes_are_tight_and_hardly_overlap(seed, monkeypatch):
    # On black ground, whatever is lit belongs to an object.
    monkeypatch.setattr(scenes, "background", lambda rng, size: np.zeros((192, 192, 3), np.float32))
    scene = make_scene(np.random.default_rng(seed))
    lit, masks = scene.image.any(axis=2), []
    assert 2 <= len(scene.objects) <= 5
    for x1, y1, x2, y2 in (thing.box for thing in scene.objects):
        inside = lit[y1:y2, x1:x2]
        assert all(edge.any() for edge in (inside[0], inside[-1], inside[:, 0], inside[:, -1]))
        assert 30 <= max(inside.shape) <= 80
        masks.append(np.pad(np.ones_like(inside), ((y1, 192 - y2), (x1, 192 - x2))))
    assert not (lit & ~np.any(masks, axis=0)).any()
    assert all((a & b).sum() <= 0.05 * min(a.sum(), b.sum()) for a, b in itertools.combinations(masks, 2))
