"""The public functions: they check their inputs and choose between the kernels and the plain form.

B images, S pixels over all levels, H heads, D channels a head, Q queries, L levels, P points a level.
"""

import torch
from torch import Tensor

from image_mask.ops.deformable import op
from image_mask.ops.deformable.plain import plain_attention


def deformable_attention(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
    """Sum weighted bilinear samples of feature maps that are zero beyond their edges.

    Args:
        value: (B, S, H, D), each level's pixels row by row, one level after another.
        shapes: (L, 2) integers, each level's (height, width).
        locations: (B, Q, H, L, P, 2), as (x, y) with 0 and 1 at the map's outer edges.
        weights: (B, Q, H, L, P).

    Returns:
        (B, Q, H * D) in the dtype of `value`, computed in at least float32.
    """
    _check_samples(value, shapes, locations, weights)
    if not op.supports(value):
        return plain_attention(value, shapes, locations, weights)
    return op.forward(value, shapes, *_unit_frame(weights), locations, weights)


def deformable_attention_backward(
    grad: Tensor, value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of `value`, `locations` and `weights`, from the output's, `grad` (B, Q, H * D)."""
    _check_samples(value, shapes, locations, weights)
    _check_shape("grad", grad, *weights.shape[:2], value.shape[2] * value.shape[3])
    if not op.supports(value):
        with torch.enable_grad():
            value, locations, weights = (x.detach().requires_grad_() for x in (value, locations, weights))
            out = plain_attention(value, shapes, locations, weights)
        grad_value, grad_locations, grad_weights = torch.autograd.grad(out, (value, locations, weights), grad)
        return grad_value, grad_locations, grad_weights
    return op.backward(grad, value, shapes, *_unit_frame(weights), locations, weights)


def attend(value: Tensor, shapes: Tensor, reference: Tensor, offsets: Tensor, logits: Tensor) -> Tensor:
    """`deformable_attention` from a layer's raw predictions, without building the locations.

    Args:
        value: (B, S, H, D).
        shapes: (L, 2) integers, each level's (height, width).
        reference: (B, Q, L, 2) points (x, y) or (B, Q, L, 4) boxes (cx, cy, w, h), in [0, 1].
            B, Q and L may each be 1, to broadcast.
        offsets: (B, Q, H * L * P * 2). The unit is a pixel of the level for points, and 1 / (2 * P) of
            the box's size for boxes.
        logits: (B, Q, H * L * P), for a softmax over each head's L * P samples.

    Returns:
        (B, Q, H * D) in the dtype of `value`.
    """
    _check_maps(value, shapes)
    heads, levels = value.shape[2], shapes.shape[0]
    if logits.ndim != 3 or logits.shape[2] % (heads * levels):
        raise ValueError(f"logits must be (B, Q, {heads} heads * {levels} levels * P), not {logits.shape}")
    if reference.ndim != 4 or reference.shape[3] not in (2, 4):
        raise ValueError(f"reference must be (B, Q, L, 2) or (B, Q, L, 4), not {reference.shape}")
    batch, queries, points = value.shape[0], logits.shape[1], logits.shape[2] // (heads * levels)
    _check_shape("logits", logits, batch, queries, heads * levels * points)
    _check_shape("offsets", offsets, batch, queries, heads * levels * points * 2)

    dtype = torch.promote_types(value.dtype, torch.float32)
    weights = logits.unflatten(2, (heads, -1)).softmax(3, dtype=dtype).unflatten(3, (levels, points))
    offsets = offsets.unflatten(2, (heads, levels, points, 2))
    reference = reference.to(dtype).expand(batch, queries, levels, -1)
    origin = reference[..., :2]
    if reference.shape[3] == 2:
        scale = shapes.to(reference).flip(1).reciprocal().expand_as(origin)
    else:
        scale = reference[..., 2:] * (0.5 / points)
    if op.supports(value):
        return op.forward(value, shapes, origin, scale, offsets, weights)
    return plain_attention(value, shapes, op.locate(origin, scale, offsets), weights)


def _unit_frame(weights: Tensor) -> tuple[Tensor, Tensor]:
    """The origin and scale under which offsets are locations."""
    batch, queries, _, levels, _ = weights.shape
    zeros = weights.new_zeros(levels, 2, dtype=torch.float32)
    return zeros.expand(batch, queries, -1, -1), (zeros + 1).expand(batch, queries, -1, -1)


def _check_samples(value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor) -> None:
    _check_maps(value, shapes)
    if weights.ndim != 5:
        raise ValueError(f"weights must be (B, Q, H, L, P), not {weights.shape}")
    queries, points = weights.shape[1], weights.shape[4]
    _check_shape("weights", weights, value.shape[0], queries, value.shape[2], shapes.shape[0], points)
    _check_shape("locations", locations, *weights.shape, 2)


def _check_maps(value: Tensor, shapes: Tensor) -> None:
    if value.ndim != 4:
        raise ValueError(f"value must be (B, S, H, D), not {value.shape}")
    if shapes.ndim != 2 or shapes.shape[0] == 0 or shapes.shape[1] != 2 or shapes.is_floating_point():
        raise ValueError(f"shapes must be (L, 2) integers, not {shapes.shape} of {shapes.dtype}")


def _check_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match the other inputs, not {tensor.shape}")
