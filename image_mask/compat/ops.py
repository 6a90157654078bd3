"""The compiled ops of mmcv that common detectors call, from torchvision and our own kernels.

The signatures are those of `mmcv._ext`, where most ops write into tensors that the caller passes.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor

from image_mask.ops.deformable import deformable_attention, deformable_attention_backward


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def _roi_arguments(
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The arguments that torchvision's backward op takes before and after the input's shape."""
    if pool_mode != 1:
        raise NotImplementedError("RoIAlign with pool_mode='max' needs a full build of mmcv.")
    return (spatial_scale, aligned_height, aligned_width), (sampling_ratio, aligned)


def roi_align_forward(maps: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any) -> None:
    before, after = _roi_arguments(**options)
    output.copy_(torch.ops.torchvision.roi_align(maps, rois, *before, *after))


def roi_align_backward(
    grad: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, out: Tensor, **options: Any
) -> None:
    before, after = _roi_arguments(**options)
    out.copy_(
        torch.ops.torchvision._roi_align_backward(grad, rois.to(grad.dtype), *before, *out.shape, *after)
    )


def _focal_loss(logits: Tensor, labels: Tensor, weight: Tensor, gamma: float, alpha: float) -> Tensor:
    if weight.numel():
        raise NotImplementedError("sigmoid_focal_loss with class weights needs a full build of mmcv.")
    targets = F.one_hot(labels, logits.shape[1] + 1)[:, :-1]  # the last label is the background
    return torchvision.ops.sigmoid_focal_loss(logits.float(), targets.float(), alpha, gamma)


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, **focal: float
) -> None:
    out.copy_(_focal_loss(logits, labels, weight, **focal))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, out: Tensor, **focal: float
) -> None:
    out.copy_(torch.func.grad(lambda x: _focal_loss(x, labels, weight, **focal).sum())(logits))


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, _starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    return deformable_attention(value, shapes, locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    _starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    *outputs: Tensor,
    im2col_step: int,
) -> None:
    gradients = deformable_attention_backward(grad, value, shapes, locations, weights)
    for output, gradient in zip(outputs, gradients, strict=True):
        output.copy_(gradient)


_OPS: list[Callable[..., Any]] = [
    nms,
    roi_align_forward,
    roi_align_backward,
    sigmoid_focal_loss_forward,
    sigmoid_focal_loss_backward,
    ms_deform_attn_forward,
    ms_deform_attn_backward,
]
SUPPLIED = {op.__name__: op for op in _OPS}
