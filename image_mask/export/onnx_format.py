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
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from PIL import Image
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from image_mask.errors import UserError
from image_mask.export import require_absent
from image_mask.files import replacing
from image_mask.models.gdino.detector import FastGroundingDINO
from image_mask.models.gdino.pyramid import at_most
from image_mask.models.gdino.text import Prompts
from image_mask.prediction import Detector
from image_mask.prediction.extras import import_extra
from image_mask.prediction.prompt import prompt_for, wanted_names
from image_mask.weights import StoredModel

OPSET = 18
INPUT, OUTPUTS = "image", ("boxes", "scores", "labels")
# Width and height. They differ, so that a size that was fixed in the graph fails the check.
TRACED_SIZE, CHECKED_SIZE = (131, 99), (384, 288)
MAX_PIXEL_ERROR, MAX_SCORE_ERROR = 0.5, 1e-3
CHECKED_DETECTIONS = 20


def export_onnx(stored: StoredModel, out: Path, classes: list[str] | None = None) -> None:
    """Write the graph for `classes`, by default the trained ones, if onnxruntime agrees with torch on it."""
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    require_absent(out)
    names = wanted_names(stored.classes, classes)
    detector = Detector(stored, "cpu")
    model, rule = detector.model, detector.preprocessing.resize
    if not isinstance(model, FastGroundingDINO):
        raise UserError(f"{stored.source}: is a {type(model).__name__}. Only Grounding DINO exports to ONNX.")
    only_resizes = rule is not None and len(detector.preprocessing.later_steps.transforms) == 1
    if rule is None or not only_resizes or model.data_preprocessor.pad_size_divisor != 1:
        raise UserError(
            f"{stored.source}: ONNX needs a test pipeline that only resizes, keeping proportions."
        )
    prompt = prompt_for(names, stored.classes)
    graph = _Graph(model, prompt, names).eval()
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
        if not _agree(_predict(model, image, prompt, names), session.run(OUTPUTS, {INPUT: image})):
            raise UserError(f"{out}: not written, as onnxruntime's detections differ from PyTorch's.")


class _Graph(nn.Module):
    """`FastGroundingDINO.predict` for one image, with no Python number that depends on its size."""

    def __init__(self, model: FastGroundingDINO, prompt: Sequence[str], names: Sequence[str]) -> None:
        super().__init__()
        self.model = model.requires_grad_(False)
        # Each prompt, with the weights (T, classes) that average a wanted class's tokens, and its labels.
        self.parts: list[tuple[Prompts, Tensor, Tensor]] = []
        for run in model.language_model.split(prompt):
            part = prompt[run.start : run.stop]
            if wanted := [place for place, name in enumerate(part) if name in names]:
                prompts = model.language_model([part])
                spells = (prompts.labels[0, :, None] == torch.tensor(wanted)).float()
                labels = torch.tensor([names.index(part[place]) for place in wanted])
                self.parts.append((prompts, spells / spells.sum(0), labels))
        # The sizes only say which share of the input is padding: none.
        self.sample = DetDataSample(metainfo=dict(img_shape=(1, 1), batch_input_shape=(1, 1)))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(H, W, 3) uint8 RGB to xyxy boxes (N, 4), scores (N,) and labels (N,), the best first."""
        preprocessor = self.model.data_preprocessor
        pixels = image.float().permute(2, 0, 1)
        if not preprocessor._channel_conversion:  # The model takes the pipeline's BGR as it is.
            pixels = pixels[[2, 1, 0]]
        if preprocessor._enable_normalize:
            pixels = (pixels - preprocessor.mean) / preprocessor.std
        maps = self.model.extract_feat(pixels[None])
        found = []
        for prompts, means, labels in self.parts:
            with _ExportableOps():
                logits, boxes = self.model.detect(maps, [self.sample], prompts)
            scores, pairs = self._best((logits[0].sigmoid() @ means).flatten())  # query x class
            found.append((boxes[0][pairs // len(labels)], scores, labels[pairs % len(labels)]))
        boxes, scores, labels = (torch.cat(each) for each in zip(*found, strict=True))
        scores, best = self._best(scores)
        size = torch.stack([torch.as_tensor(image.shape[axis]) for axis in (1, 0, 1, 0)]).float()
        return bbox_cxcywh_to_xyxy(boxes[best]).clamp(0, 1) * size, scores, labels[best]

    def _best(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        return scores.topk(at_most(scores.shape[0], self.model.max_per_img))


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.dim()
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _take_along_dim(x: Tensor, index: Tensor, dim: int) -> Tensor:
    return x.gather(dim, index.expand([-1 if axis == dim % x.dim() else n for axis, n in enumerate(x.shape)]))


class _ExportableOps(TorchFunctionMode):
    """Rewrites the operations that the exporter lacks, or whose result's rank it loses."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is Tensor.mT:
            return args[0].transpose(-2, -1)
        rewrites: dict[Any, Any] = {Tensor.unflatten: _unflatten, Tensor.take_along_dim: _take_along_dim}
        return rewrites.get(func, func)(*args, **kwargs or {})


def _trace(graph: _Graph, path: Path) -> None:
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


def _predict(
    model: FastGroundingDINO, image: np.ndarray, prompt: Sequence[str], names: Sequence[str]
) -> list[np.ndarray]:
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
