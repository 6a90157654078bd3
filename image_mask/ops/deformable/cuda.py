"""The op on GPUs, in Triton. A program handles one head for a tile of queries, in float32.

`shapes` stays on the device, so it cannot be checked: pixels that `value` lacks count as zero.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_ELEMENTS = 512  # Four float32, one 16-byte load, for each thread of four warps.
OPTIONS = {"enable_fp_fusion": True}  # Triton warns when this is left to its default, which is to change.


def forward(
    value: Tensor, shapes: Tensor, origin: Tensor, scale: Tensor, offsets: Tensor, weights: Tensor
) -> Tensor:
    out = value.new_empty(*weights.shape[:2], value.shape[2] * value.shape[3])
    _launch(value, shapes, origin, scale, offsets, weights, out)
    return out


def backward(
    grad: Tensor,
    value: Tensor,
    shapes: Tensor,
    origin: Tensor,
    scale: Tensor,
    offsets: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad_value = value.new_zeros(value.shape, dtype=torch.float32)
    grad_offsets, grad_weights = offsets.new_empty(offsets.shape), weights.new_empty(weights.shape)
    _launch(value, shapes, origin, scale, offsets, weights, grad, (grad_value, grad_offsets, grad_weights))
    return grad_value.to(value.dtype), grad_offsets, grad_weights


def probe(device: torch.device) -> None:
    """Raise unless Triton can build and launch a kernel on `device`."""
    with torch.cuda.device(device):
        _nothing[(1,)](0, **OPTIONS)


def _launch(
    value: Tensor,
    shapes: Tensor,
    origin: Tensor,
    scale: Tensor,
    offsets: Tensor,
    weights: Tensor,
    out: Tensor,
    grads: tuple[Tensor, Tensor, Tensor] | None = None,
) -> None:
    if out.shape[0] * out.shape[1] == 0:
        return
    batch, pixels, heads, channels = value.shape
    _, queries, _, levels, points = weights.shape
    tile_d = triton.next_power_of_2(max(channels, 1))
    tile_q = max(TILE_ELEMENTS // tile_d, 1)
    sizes = {"H": heads, "D": channels, "L": levels, "P": points, "TILE_Q": tile_q, "TILE_D": tile_d}
    tensors = [x.contiguous() for x in (value, shapes.to(value.device), origin, scale, offsets, weights, out)]
    grid = (triton.cdiv(queries, tile_q) * heads * batch,)
    with torch.cuda.device_of(value):  # Triton launches on the current device, wherever the tensors are.
        kernel[grid](
            *tensors, *(grads or [None] * 3), pixels, queries, BACKWARD=grads is not None, **sizes, **OPTIONS
        )


@triton.jit
def _nothing(unused: tl.tensor) -> None:
    pass


# Image sizes vary, and Triton would compile anew for each that is or is not a multiple of 16.
@triton.jit(do_not_specialize=["pixels", "queries"])
def kernel(
    value: tl.tensor,
    shapes: tl.tensor,
    origin: tl.tensor,
    scale: tl.tensor,
    offsets: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    grad_value: tl.tensor,
    grad_offsets: tl.tensor,
    grad_weights: tl.tensor,
    pixels: tl.tensor,
    queries: tl.tensor,
    BACKWARD: tl.constexpr,
    H: tl.constexpr,
    D: tl.constexpr,
    L: tl.constexpr,
    P: tl.constexpr,
    TILE_Q: tl.constexpr,
    TILE_D: tl.constexpr,
) -> None:
    """Write `out`, or if BACKWARD read its gradient from there and write the other three."""
    tiles = tl.cdiv(queries, TILE_Q)
    program = tl.program_id(0)
    head, image = program // tiles % H, (program // tiles // H).to(tl.int64)
    query = program % tiles * TILE_Q + tl.arange(0, TILE_Q)[:, None]  # (TILE_Q, 1)
    channel = tl.arange(0, TILE_D)[None, :]  # (1, TILE_D)
    real = query < queries
    tile = real & (channel < D)
    frame = (image * queries + query) * L
    row = (image * queries + query) * H + head
    if BACKWARD:
        grad = tl.load(out + row * D + channel, tile, other=0.0).to(tl.float32)
    total = tl.zeros((TILE_Q, TILE_D), tl.float32)
    start = 0
    for level in range(L):
        height = tl.load(shapes + 2 * level).to(tl.int32)
        width = tl.load(shapes + 2 * level + 1).to(tl.int32)
        origin_x, origin_y = _load_pair(origin, frame + level, real)
        scale_x, scale_y = _load_pair(scale, frame + level, real)
        for point in range(P):
            sample = (row * L + level) * P + point
            weight = tl.load(weights + sample, real, other=0.0).to(tl.float32)
            offset_x, offset_y = _load_pair(offsets, sample, real)
            left, right = _split((origin_x + offset_x * scale_x) * width - 0.5, width)
            top, down = _split((origin_y + offset_y * scale_y) * height - 0.5, height)
            blend = tl.zeros((TILE_Q, TILE_D), tl.float32)
            slope_x, slope_y = blend, blend
            for corner in tl.static_range(4):
                x, y = left + corner % 2, top + corner // 2
                share_x = right if corner % 2 else 1 - right
                share_y = down if corner // 2 else 1 - down
                pixel = start + y * width + x
                inside = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (pixel >= 0) & (pixel < pixels)
                at = ((image * pixels + pixel) * H + head) * D + channel
                neighbour = tl.load(value + at, tile & inside, other=0.0).to(tl.float32)
                blend += share_x * share_y * neighbour
                if BACKWARD:
                    slope_x += (share_y if corner % 2 else -share_y) * neighbour
                    slope_y += (share_x if corner // 2 else -share_x) * neighbour
                    tl.atomic_add(
                        grad_value + at, weight * share_x * share_y * grad, tile & inside, "relaxed"
                    )
            if BACKWARD:
                grad_x = tl.sum(grad * slope_x, 1, keep_dims=True) * weight * width * scale_x
                grad_y = tl.sum(grad * slope_y, 1, keep_dims=True) * weight * height * scale_y
                tl.store(grad_offsets + 2 * sample, grad_x, real)
                tl.store(grad_offsets + 2 * sample + 1, grad_y, real)
                tl.store(grad_weights + sample, tl.sum(grad * blend, 1, keep_dims=True), real)
            else:
                total += weight * blend
        start += height * width
    if not BACKWARD:
        tl.store(out + row * D + channel, total, tile)


@triton.jit
def _load_pair(pairs: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    x = tl.load(pairs + 2 * index, mask, other=0.0)
    y = tl.load(pairs + 2 * index + 1, mask, other=0.0)
    return x.to(tl.float32), y.to(tl.float32)


@triton.jit
def _split(position: tl.tensor, size: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The pixel at or before `position`, or -2 if it has no neighbour in the map, and the way past it."""
    whole = tl.floor(position)
    return tl.where((whole >= -1) & (whole < size), whole, -2.0).to(tl.int32), position - whole
