import json

import numpy as np
import pytest
from mmdet.datasets import AspectRatioBatchSampler
from mmengine.dataset import DefaultSampler
from mmengine.registry import DefaultScope
from PIL import Image

from image_mask.data.dataset import FolderDataset
from image_mask.data.transforms import LoadPhoto
from image_mask.errors import UserError

LOAD = [LoadPhoto(at_least=160), {"type": "LoadAnnotations"}]
PACK = {"type": "PackDetInputs", "meta_keys": ("ori_shape", "scale_factor", "text", "custom_entities")}


@pytest.fixture(autouse=True)
def mmdet_scope():
    with DefaultScope.overwrite_default_scope("mmdet"):
        yield


@pytest.fixture
def two_splits(tmp_path, write_coco):
    def crowd_and_negative(content):
        content["annotations"][1]["iscrowd"] = 1
        del content["annotations"][2:]

    write_coco(edit=crowd_and_negative)
    write_coco("valid/_annotations.coco.json", count=3)
    return tmp_path


@pytest.fixture
def big_photo(tmp_path, write_coco):
    """A red box on black, in a photo whose sides are no multiple of 8."""
    path = write_coco(names=("cat",), count=1)
    content = json.loads(path.read_text())
    content["images"][0].update(width=1403, height=1001)
    content["annotations"][0]["bbox"] = [500, 300, 400, 350]
    path.write_text(json.dumps(content))
    photo = Image.new("RGB", (1403, 1001))
    photo.paste("red", (500, 300, 900, 650))
    photo.save(path.parent / "0.jpg")
    return tmp_path


def red_box(item):
    rows, columns = np.nonzero(item["inputs"][2].numpy() > 128)  # BGR
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def test_items_carry_boxes_crowds_and_the_prompt(two_splits):
    dataset = FolderDataset(two_splits, "train", [*LOAD, PACK])
    first, negative = dataset[0]["data_samples"], dataset[1]["data_samples"]
    assert first.gt_instances.bboxes.tensor.tolist() == [[10, 5, 30, 35]]
    assert first.ignored_instances.labels.tolist() == [1]
    assert (first.text, first.custom_entities, first.ori_shape) == (("cat", "dog"), True, (48, 64))
    assert negative.gt_instances.bboxes.tensor.shape == (0, 4)


def test_labels_follow_a_given_class_list(two_splits):
    dataset = FolderDataset(two_splits, "val", classes=["dog", "zebra", "cat"])
    assert dataset.get_cat_ids(0) == [2, 0]
    assert dataset.metainfo == {"classes": ("dog", "zebra", "cat"), "category_ids": (1, None, 0)}
    assert b"zebra" not in dataset.data_bytes.tobytes()
    with pytest.raises(UserError, match="has boxes of 'dog', which the class list lacks"):
        FolderDataset(two_splits, "val", classes=["cat", "dgo"])
    with pytest.raises(UserError, match="'cat' more than once"):
        FolderDataset(two_splits, "val", classes=["cat", "dog", "cat"])


def test_splits_and_subsets(two_splits):
    dataset = FolderDataset(two_splits, "test", indices=[2, 0])
    assert (dataset.split, [dataset.get_data_info(n)["img_id"] for n in range(2)]) == ("val", [2, 0])
    assert FolderDataset(two_splits, "train", lazy_init=True).metainfo["classes"] == ("cat", "dog")
    with pytest.raises(UserError, match="no 'dev' split, only train, val"):
        FolderDataset(two_splits, "dev")


def test_aspect_ratio_batches(two_splits):
    sampler = DefaultSampler(FolderDataset(two_splits, "val"), shuffle=False)
    assert list(AspectRatioBatchSampler(sampler, batch_size=2)) == [[0, 1], [2]]


def test_scale_factor_leads_back_to_the_original_pixels(big_photo):
    resize = {"type": "Resize", "scale": (160, 160), "keep_ratio": True}
    item = FolderDataset(big_photo, "test", [LOAD[0], resize, PACK], test_mode=True)[0]
    assert item["data_samples"].ori_shape == (1001, 1403)
    found = red_box(item) / np.tile(item["data_samples"].scale_factor, 2)
    np.testing.assert_allclose(found, [500, 300, 900, 650], atol=0.7 * 1403 / 160)


def test_boxes_stay_on_their_object_through_augmentation(big_photo):
    augment = [
        {"type": "RandomChoiceResize", "scales": [(200, 200), (160, 160)], "keep_ratio": True},
        {"type": "RandomCrop", "crop_size": (90, 110)},
        {"type": "RandomFlip", "prob": 0.5},
    ]
    dataset = FolderDataset(big_photo, "train", [*LOAD, *augment, PACK])
    np.random.seed(0)
    for item in (dataset[0] for _ in range(10)):
        np.testing.assert_allclose(
            item["data_samples"].gt_instances.bboxes.tensor[0], red_box(item), atol=1.1
        )
