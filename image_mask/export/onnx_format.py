"""ONNX: one graph from a resized RGB image to its detections, with the class list built in."""

import dataclasses
import json
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from PIL import Image

from image_mask.errors import UserError
from image_mask.export.onnx_graphs import Graph, GroundingDinoGraph, YoloWorldGraph
from image_mask.files import replacing, require_absent
from image_mask.models.gdino.detector import FastGroundingDINO
from image_mask.models.yolo_world.detector import YOLOWorld
from image_mask.prediction.detector import Detector
from image_mask.prediction.extras import import_extra
from image_mask.prediction.prompt import prompt_for, wanted_names
from image_mask.weights import StoredModel

GRAPHS: dict[type, type[Graph]] = {FastGroundingDINO: GroundingDinoGraph, YOLOWorld: YoloWorldGraph}
OPSET = 18
INPUT, OUTPUTS = "image", ("boxes", "scores", "labels")
# Width and height. They differ, so that a size that was fixed in the graph fails the check.
TRACED_SIZE, CHECKED_SIZE = (131, 99), (380, 285)
MAX_PIXEL_ERROR, MAX_SCORE_ERROR = 0.5, 1e-3
CHECKED_DETECTIONS = 20


def export_onnx(stored: StoredModel, out: Path, classes: list[str] | None = None) -> None:
    """Write the graph for `classes`, by default the trained ones, if onnxruntime agrees with torch on it."""
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    require_absent(out)
    names = wanted_names(stored.classes, classes)
    detector = Detector(stored, "cpu")
    model, rule = detector.model, detector.preprocessing.resize
    if type(model) not in GRAPHS:
        raise UserError(
            f"{stored.source}: is a {type(model).__name__}. Only Grounding DINO and YOLO-World export."
        )
    only_resizes = rule is not None and len(detector.preprocessing.later_steps.transforms) == 1
    pads = model.data_preprocessor.pad_size_divisor != 1
    if rule is None or not only_resizes or (pads and not isinstance(model, YOLOWorld)):
        raise UserError(
            f"{stored.source}: ONNX needs a test pipeline that only resizes, keeping proportions."
        )
    prompt = prompt_for(names, stored.classes)
    graph = GRAPHS[type(model)](model, prompt, names).eval()
    metadata = dict(classes=names, threshold=detector.threshold, resize=dataclasses.asdict(rule))
    with replacing(out) as partial:
        _trace(graph, partial)
        proto = onnx.load(partial, format="protobuf")
        onnx.helper.set_model_props(proto, {key: json.dumps(value) for key, value in metadata.items()})
        onnx.save(proto, partial, format="protobuf")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = runtime.InferenceSession(partial, options, providers=["CPUExecutionProvider"])
        image = _probe_image(CHECKED_SIZE)
        if not _is_faithful(model, image, prompt, names, session.run(OUTPUTS, {INPUT: image})):
            raise UserError(f"{out}: not written, as onnxruntime's detections differ from PyTorch's.")


def _trace(graph: Graph, path: Path) -> None:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # The tracer warns at each shape check.
        torch.onnx.export(
            graph,
            (torch.from_numpy(_probe_image(TRACED_SIZE)),),
            path,
            input_names=[INPUT],
            output_names=list(OUTPUTS),
            dynamic_axes={INPUT: {0: "height", 1: "width"}} | {name: {0: "detections"} for name in OUTPUTS},
            opset_version=OPSET,
            dynamo=False,
        )


def _probe_image(size: tuple[int, int]) -> np.ndarray:
    """Blobs of colour. On a flat image, tokens would tie for the queries."""
    coarse = np.random.default_rng(0).integers(256, size=(9, 12, 3), dtype=np.uint8)
    return np.array(Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC))


def _is_faithful(
    model: Any, image: np.ndarray, prompt: Sequence[str], names: Sequence[str], actual: Sequence[Any]
) -> bool:
    """Whether the graph's outputs for `image` are the model's. Changes the model's settings."""
    if not isinstance(model, YOLOWorld):
        return _agree(_predict(model, image, prompt, names), actual)
    # Rounding decides which of two tied boxes suppresses the other, so the graph's are sought among all.
    model.nms_overlap, model.max_candidates = 1.0, sys.maxsize
    model.score_threshold = 0.9 * float(actual[1][:CHECKED_DETECTIONS].min(initial=1))
    expected = _predict(model, image, prompt, names)
    return len(actual[0]) > 0 and _agree(actual, expected)


def _predict(model: Any, image: np.ndarray, prompt: Sequence[str], names: Sequence[str]) -> list[np.ndarray]:
    """The graph's outputs, from the model's own `predict`. Lifts the model's cap on detections."""
    sample = DetDataSample(metainfo=dict(img_shape=image.shape[:2], scale_factor=(1.0, 1.0), text=prompt))
    bgr = torch.from_numpy(image).flip(2).permute(2, 0, 1)
    model.max_per_img = sys.maxsize  # The unwanted classes could take every place.
    with torch.no_grad():
        found = model.test_step(dict(inputs=[bgr], data_samples=[sample]))[0].pred_instances
    labels = np.array([names.index(name) if name in names else -1 for name in prompt])[found.labels.numpy()]
    return [each[labels >= 0] for each in (found.bboxes.numpy(), found.scores.numpy(), labels)]


def _agree(expected: Sequence[np.ndarray], actual: Sequence[Any]) -> bool:
    """Whether the best expected detections have their likes, in any order.

    A tenth may differ: rounding can swap two tokens that nearly tie, and with them their queries.
    """
    count = min(CHECKED_DETECTIONS, max(1, len(actual[0])))
    boxes, scores, labels = (each[:count, None] for each in expected)
    is_near = np.abs(boxes - actual[0]).max(2) <= MAX_PIXEL_ERROR
    is_like = is_near & (np.abs(scores - actual[1]) <= MAX_SCORE_ERROR) & (labels == actual[2])
    return bool(is_like.any(1).mean() >= 0.9)
