"""YOLO-World through the commands and classes that users call."""

import numpy as np
import pytest
import torch
from mmdet.datasets.transforms import CachedMosaic
from mmdet.structures import DetDataSample
from mmengine.hooks import Hook

from image_mask import Detector
from image_mask.cli import main
from image_mask.engine import jobs
from image_mask.engine.config import load_config
from image_mask.engine.norms import measure_norms
from image_mask.errors import UserError
from image_mask.export.mmdet_format import export_mmdet
from image_mask.export.onnx_format import export_onnx
from image_mask.export.onnx_graphs import YoloWorldGraph
from image_mask.prediction.detections import Detections
from image_mask.prediction.preprocessing import ResizeRule
from image_mask.weights import StoredModel
from tests.prediction.fixtures import assert_same, photo

CLASSES = ["dog", "cat", "truck"]


@pytest.fixture
def stored(build, request):
    cfg, model = build(version=getattr(request, "param", 2), max_per_img=2000)
    batch = dict(inputs=[torch.from_numpy(photo(96, 96, seed)).permute(2, 0, 1) for seed in range(4)])
    measure_norms(model, [batch | dict(data_samples=[DetDataSample(metainfo=dict(text=CLASSES))] * 4)])
    return StoredModel(cfg, model.state_dict(), CLASSES)


def test_a_threshold_or_a_subset_only_filters(stored):
    detector = Detector(stored, "cpu")
    everything = detector(photo(), threshold=0)[0]
    threshold = float(everything.scores[20:22].mean())
    kept = (everything.scores > threshold) & (everything.class_ids == everything.class_ids[0])
    some = detector(photo(), everything.labels[:1], threshold=threshold)[0]
    assert np.array_equal(some.boxes, everything.boxes[kept]) and set(some.labels) == {everything.labels[0]}
    assert len(detector(photo(), threshold=1)[0]) == 0


def test_any_phrase_has_a_best_box_however_low_its_score(stored):
    for level in range(3):
        stored.state_dict[f"bbox_head.head_module.cls_contrasts.{level}.bias"].fill_(-30)
    for size in [(120, 90), (700, 3)]:
        found = Detector(stored, "cpu")(photo(*size), text="a dog.", threshold=0)[0]
        assert found.labels[0] == "a dog." and found.scores[0] < 1e-6


@pytest.mark.parametrize("stored", [1, 2], indirect=True)
def test_onnxruntime_finds_the_detectors_boxes_at_any_size(stored, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    classes = ["truck", "dog"]
    export_onnx(stored, tmp_path / "model.onnx", classes)
    session, detector = onnxruntime.InferenceSession(tmp_path / "model.onnx"), Detector(stored, "cpu")
    for size in [(96, 64), (61, 105), (30, 3)]:
        detector.preprocessing.resize = ResizeRule(max(size), min(size), 0.5, "bilinear")
        found = Detections(*session.run(None, {"image": photo(*size)}), classes, size)
        assert_same(found, detector(photo(*size), classes, threshold=0)[0], pixels=0.1)


def test_a_graph_that_disagrees_is_not_written_and_mmdet_is_refused(stored, tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime")
    detect = YoloWorldGraph.detect
    monkeypatch.setattr(YoloWorldGraph, "detect", lambda self, pixels, size: detect(self, -pixels, size))
    with pytest.raises(UserError, match="differ from PyTorch's"):
        export_onnx(stored, tmp_path / "model.onnx")
    with pytest.raises(UserError, match="mmdet has no YOLO-World"):
        export_mmdet(stored, tmp_path / "model.pth")
    assert not list(tmp_path.iterdir())


def test_the_papers_recipe_stops_mixing_saves_its_average_and_resumes(
    small_options, scenes, tmp_path, monkeypatch
):
    cfg = load_config("yolo_world_s_image_rg")
    cfg.model.update(load_config("yolo_world_mini_baseline", small_options).model, type="MaskedDetector")
    del cfg.model.backbone["size"]
    cfg.load_from, cfg.train_dataloader.batch_size = None, 6
    cfg.custom_hooks[0].last_share = 0.5
    for split in ("train", "val", "test"):
        cfg[f"{split}_dataloader"].num_workers = 0
    (tmp_path / "small.py").write_text(cfg.pretty_text.replace("640", "64"))
    mixed, last = [], {}

    class Watch(jobs.SeedEachEpoch, Hook):
        def after_train_epoch(self, runner):
            steps = runner.train_dataloader.dataset.pipeline.transforms
            mixed.append(any(isinstance(step, CachedMosaic) for step in steps))
            last.update({key: tensor.cpu().clone() for key, tensor in runner.model.state_dict().items()})

    monkeypatch.setattr(jobs, "SeedEachEpoch", Watch)
    run = tmp_path / "run"
    words = [str(word) for word in ("train", tmp_path / "small.py", "--data", scenes, "--work-dir", run)]
    assert main([*words, "--epochs", "2"]) == 0
    assert mixed == [True, False]
    # mmengine's checkpoints have the average as their state_dict, and the live weights beside it.
    model, checkpoint = (
        torch.load(run / name, "cpu", weights_only=True) for name in ("model.pth", "epoch_2.pth")
    )
    weight, mean = (f"neck.downsample_layers.0.{leaf}" for leaf in ("conv.weight", "bn.running_mean"))
    assert torch.equal(checkpoint["ema_state_dict"][f"module.{weight}"], last[weight])
    assert torch.equal(model["state_dict"][weight], checkpoint["state_dict"][weight])
    assert not torch.equal(model["state_dict"][weight], last[weight])
    assert not torch.equal(model["state_dict"][mean], checkpoint["state_dict"][mean])

    for name in ("model.pth", "epoch_2.pth"):
        (run / name).unlink()
    assert main([*words, "--epochs", "2", "--resume"]) == 0
    resumed = torch.load(run / "model.pth", weights_only=True)["state_dict"]
    if not torch.cuda.is_available():  # a GPU adds up gradients in no fixed order
        torch.testing.assert_close(resumed, model["state_dict"], atol=0, rtol=0)
