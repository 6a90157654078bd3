# ruff: noqa: F811  (imported fixtures)
import itertools
import json
import sys
from unittest.mock import patch

import numpy as np
import pytest
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from PIL import Image

from image_mask.data.loading import ImageError
from image_mask.errors import UserError
from image_mask.prediction.detections import Detections
from image_mask.prediction.detector import Detector
from image_mask.prediction.preprocessing import Preprocessing
from image_mask.weights import open_model
from tests.prediction.fixtures import assert_same, detector, model_file, photo, save_tiny  # noqa: F401

MANY_NAMES = ["".join(letters) for letters in itertools.product("abcde", repeat=3)]  # two prompts' worth


def test_results_are_those_of_the_test_pipeline(detector, model_file, tmp_path):
    Image.fromarray(photo(173, 111)).save(path := tmp_path / "a.jpg")
    pipeline = Compose(open_model(model_file).config.test_dataloader.dataset.pipeline)
    with torch.no_grad():
        batch = pseudo_collate([pipeline(dict(img_path=path, text=detector.classes))])
        expected = detector.model.test_step(batch)[0].pred_instances
    (found,) = detector(str(path))
    np.testing.assert_allclose(found.boxes, expected.bboxes, atol=1e-4)
    np.testing.assert_array_equal(found.scores, expected.scores)
    assert found.labels == [("dog", "cat", "St. Bernard")[label] for label in expected.labels]
    assert (found.path, found.size) == (path, (173, 111))


@pytest.mark.parametrize("step", ["Resize", "FixScaleResize"])
@pytest.mark.parametrize(("size", "most"), [((150, 97), 0), ((41, 67), 0), ((1603, 1013), 2)])
def test_pixels_are_the_pipelines_even_from_a_reduced_jpeg(model_file, tmp_path, step, size, most):
    config = open_model(model_file).config
    config.test_dataloader.dataset.pipeline[1].update(type=step, scale=(80, 133))
    Image.fromarray(photo(*size)).save(path := tmp_path / "a.jpg")
    expected = Compose(config.test_dataloader.dataset.pipeline)(dict(img_path=path))
    pixels, sample, _ = Preprocessing(config)(path)
    assert (pixels.int() - expected["inputs"]).abs().max() <= most
    assert sample.scale_factor == expected["data_samples"].scale_factor


def test_only_equal_sizes_share_a_batch_and_order_is_kept(detector):
    images = [photo(120, height, seed) for seed, height in enumerate([90, 50, 90, 90, 50])]
    with patch.object(detector.model, "test_step", wraps=detector.model.test_step) as step:
        together = detector(images, batch_size=2)
    assert [len(call.args[0]["inputs"]) for call in step.call_args_list] == [2, 2, 1]
    for found, image in zip(together, images, strict=True):
        assert_same(found, detector(image)[0])


@pytest.mark.parametrize("names", [["cat", "T-shirt (red)", "dog"], MANY_NAMES])
def test_the_order_of_classes_changes_nothing(detector, names):
    (forward,), (backward,) = detector(photo(), names), detector(photo(), names[::-1])
    assert_same(forward, backward, pixels=0, score=0)
    assert backward.classes == tuple(names[::-1])


def test_a_subset_of_the_trained_classes_keeps_their_detections(detector):
    (every,), (cats,) = detector(photo()), detector(photo(), ["cat"])
    assert cats.to_records() == [each for each in every.to_records() if each["label"] == "cat"] != []


def test_text_is_one_phrase_and_comes_back_as_given(detector):
    (found,), (as_class,) = detector(photo(), text="A dog. A cat."), detector(photo(), ["a dog. a cat"])
    assert set(found.labels) == {"A dog. A cat."}
    np.testing.assert_array_equal(found.scores, as_class.scores)


def test_the_threshold_is_the_callers_then_the_stored_one(detector, model_file):
    stored, scores = open_model(model_file), detector(photo())[0].scores
    assert Detector(stored).threshold == 0.3
    stored.thresholds = {"score": float(scores[4:6].mean())}
    tuned = Detector(stored, "cpu")
    assert [len(tuned(photo(), threshold=each)[0]) for each in (None, 0, 1)] == [5, len(scores), 0]


@pytest.mark.parametrize("size", [(1, 1), (7350, 150), (5000, 1), (1, 5000)])
def test_thin_and_tiny_images_get_boxes_inside_them(detector, size):
    (found,) = detector(photo(*size))
    assert len(found) > 0 and np.isfinite(found.scores).all()
    assert (found.boxes >= 0).all() and (found.boxes <= size * 2).all()
    assert (found.boxes[:, 2:].max(0) > 0.4 * np.array(size)).all()


def test_a_stream_reads_only_a_little_ahead_and_copes_with_a_refilled_buffer(detector):
    def frames():
        buffer = photo()
        for seed in range(1000):
            made.append(seed)
            buffer[:] = photo(seed=seed)
            yield buffer

    made = []
    assert_same(next(detector.stream(frames())), detector(photo(seed=0))[0])
    assert len(made) <= 32


def test_a_broken_image_raises_or_is_handed_over(detector, tmp_path):
    (tmp_path / "a.jpg").write_text("text")
    Image.fromarray(photo()).save(tmp_path / "b.png")
    with pytest.raises(ImageError, match=r"a\.jpg"):
        detector(tmp_path)
    errors = []
    assert [found.path.name for found in detector.stream(tmp_path, on_error=errors.append)] == ["b.png"]
    assert [error.path.name for error in errors] == ["a.jpg"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(classes=[]), "at least one"),
        (dict(classes=["cat", " "]), "some text"),
        (dict(classes=["cat", "Cat"]), "cannot tell"),
        (dict(classes=["cat"], text="cat"), "not both"),
        (dict(threshold=30), "0 to 1"),
        (dict(batch_size=0), "1 or more"),
    ],
)
def test_bad_options_are_explained(detector, options, message):
    with pytest.raises(UserError, match=message):
        detector(photo(), **options)


def test_published_weights_need_a_prompt(model_file):
    stored = open_model(model_file)
    stored.classes = None
    with pytest.raises(UserError, match="no classes of its own"):
        Detector(stored)(photo())


def test_classes_filter_a_closed_set_detector(save_tiny):
    model = dict(
        type="MaskedDetector",
        detector="FCOS",
        masking=dict(method=dict(type="ThresholdMask"), ratios=[0.2], where="neck"),
        data_preprocessor=dict(type="DetDataPreprocessor", mean=[128] * 3, std=[64] * 3, pad_size_divisor=32),
        backbone=dict(type="TimmBackbone", model_name="test_resnet", out_indices=(2,), pretrained=False),
        neck=dict(type="ChannelMapper", in_channels=[48], out_channels=32),
        bbox_head=dict(
            type="FCOSHead",
            num_classes=2,
            in_channels=32,
            feat_channels=32,
            strides=[8],
            regress_ranges=[(-1, 1e8)],
        ),
        test_cfg=dict(nms_pre=1000, score_thr=0, nms=dict(type="nms", iou_threshold=0.5), max_per_img=1000),
    )
    closed = Detector.load(save_tiny(classes=["dog", "cat"], model=model))
    (every,), (cats,) = closed(photo(), threshold=0), closed(photo(), ["cat"], threshold=0)
    assert 0 < len(cats) < len(every) and set(cats.labels) == {"cat"}
    np.testing.assert_array_equal(cats.scores, every.scores[every.class_ids == 1])
    for options in (dict(classes=["fox"]), dict(text="cat")):
        with pytest.raises(UserError, match="Its classes are: dog, cat"):
            closed(photo(), **options)


def test_the_process_is_left_as_it_was(model_file):
    with DefaultScope.overwrite_default_scope("mmengine"):
        generator = torch.get_rng_state()
        results = Detector.load(model_file).stream([photo(), photo()])
        next(results)
        assert DefaultScope.get_current_instance().scope_name == "mmengine"
        assert torch.is_grad_enabled() and torch.equal(torch.get_rng_state(), generator)


def test_amp_rounds_the_scores_and_keeps_float32_results(detector, model_file, monkeypatch):
    monkeypatch.setattr("image_mask.prediction.devices.has_bf16", lambda _: True)
    (half,) = Detector.load(model_file, "cpu", amp=True)(photo(), threshold=0)
    assert half.boxes.dtype == half.scores.dtype == np.float32
    assert 0 < abs(half.scores.mean() / detector(photo())[0].scores.mean() - 1) < 0.1


@pytest.fixture
def found():
    boxes, scores = np.float32([[100, 200, 300.5, 450], [0, 0, 10, 20]]), np.float32([0.9, 0.4])
    return Detections(boxes, scores, np.array([1, 0]), ("dog", "cat"), (640, 480))


def test_records_and_coco_results(found):
    assert json.loads(json.dumps(found.to_records()))[0] == dict(
        image=None, label="cat", score=0.9, box=[100, 200, 300.5, 450]
    )
    assert found.to_coco(7)[0] == dict(image_id=7, category_id=2, bbox=[100, 200, 200.5, 250], score=0.9)
    assert [each["category_id"] for each in found.to_coco(7, {"cat": 17, "dog": 18})] == [17, 18]


def test_supervision_gets_the_same_values_or_the_extra_is_named(found, detector, monkeypatch):
    converted = found.to_supervision()
    assert converted.box_area.tolist() == [200.5 * 250, 200]
    assert converted["class_name"].tolist() == ["cat", "dog"] and converted.class_id.tolist() == [1, 0]
    assert len(detector(photo(), threshold=1)[0].to_supervision()) == 0
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(UserError, match=r"pip install .*supervision"):
        found.to_supervision()


def test_boxes_are_drawn_where_they_lie(found):
    picture = np.array(found.annotate(np.zeros((480, 640), np.uint8)))
    assert picture[300, 100].any() and picture[450, 200].any() and not picture[300, 200].any()
    with pytest.raises(UserError, match="Pass the image"):
        found.annotate()
