# ruff: noqa: F811  (imported fixtures)
import json
import sys

import numpy as np
import pytest

from image_mask.errors import UserError
from image_mask.export import onnx_graphs
from image_mask.export.onnx_format import export_onnx
from image_mask.prediction.detections import Detections
from image_mask.prediction.detector import Detector
from image_mask.prediction.preprocessing import ResizeRule
from image_mask.weights import open_model
from tests.prediction.fixtures import assert_same, model_file, photo, save_tiny  # noqa: F401

onnxruntime = pytest.importorskip("onnxruntime")

SWIN = {
    "model.backbone": dict(
        _delete_=True,
        type="FastSwin",
        embed_dims=8,
        depths=(2, 2, 1),
        num_heads=(1, 2, 2),
        strides=(4, 2, 2),
        out_indices=(0, 1, 2),
    ),
    "model.neck.in_channels": [8, 16, 32],
}
TWO_PROMPTS = {"model.language_model.max_tokens": 6}


@pytest.mark.parametrize(
    ("options", "classes"),
    [(TWO_PROMPTS, ["truck", "cat", "dog"]), (SWIN, ["St. Bernard", "dog"])],
    ids=["mini", "swin"],
)
def test_onnxruntime_finds_the_detectors_boxes_at_any_size(save_tiny, tmp_path, options, classes):
    stored = open_model(save_tiny(options))
    export_onnx(stored, tmp_path / "model.onnx", classes)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata == dict(
        classes=classes,
        threshold=0.3,
        resize=dict(long_side=96, short_side=96, rounding=0.5, interpolation="bilinear"),
    )
    detector = Detector(stored, "cpu")
    for size in [(96, 72), (61, 205), (224, 224), (30, 3)]:  # The last has fewer tokens than queries.
        detector.preprocessing.resize = ResizeRule(max(size), min(size), 0.5, "bilinear")
        boxes, scores, labels = session.run(None, {"image": photo(*size)})
        found = Detections(boxes, scores, labels, metadata["classes"], size)
        assert_same(found, detector(photo(*size), classes, threshold=0)[0], pixels=0.5)
        assert (np.diff(scores) <= 0).all()


def test_a_graph_that_disagrees_is_not_written(model_file, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_graphs, "bbox_cxcywh_to_xyxy", lambda boxes: boxes)
    with pytest.raises(UserError, match="differ from PyTorch's"):
        export_onnx(open_model(model_file), tmp_path / "model.onnx", None)
    assert not list(tmp_path.iterdir())


def test_preprocessing_that_the_graph_lacks_is_refused(model_file, tmp_path):
    stored = open_model(model_file)
    stored.config.test_dataloader.dataset.pipeline.insert(2, dict(type="Pad", size=(96, 96)))
    with pytest.raises(UserError, match="only resizes"):
        export_onnx(stored, tmp_path / "model.onnx", None)


def test_the_missing_extra_is_named(model_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match=r"pip install .*onnxruntime"):
        export_onnx(open_model(model_file), tmp_path / "model.onnx", None)
