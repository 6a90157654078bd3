"""The op on CPUs: compiles the Numba kernels, and shares the heads out among torch's threads."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from image_mask.ops.deformable import cpu_kernels
from image_mask.ops.deformable.cpu_kernels import BLOCK, GROUP
from image_mask.ops.jit.compiler import compile_kernel, flat_array
from image_mask.ops.jit.threads import run_on_threads

MAX_CELLS = 2**24  # The kernels number the cells in float32.


def forward(
    value: Tensor, shapes: Tensor, origin: Tensor, scale: Tensor, offsets: Tensor, weights: Tensor
) -> Tensor:
    inputs = _readable(value, origin, scale, offsets, weights)
    out = inputs[0].new_empty(*weights.shape[:2], value.shape[2] * value.shape[3])
    _launch(cpu_kernels.forward, [*inputs, out], value, shapes, weights)
    return out.to(value.dtype)


def backward(
    grad: Tensor,
    value: Tensor,
    shapes: Tensor,
    origin: Tensor,
    scale: Tensor,
    offsets: Tensor,
    weights: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = _readable(grad, value, origin, scale, offsets, weights)
    grad_value, grad_offsets, grad_weights = (torch.empty_like(inputs[i]) for i in (1, 4, 5))
    _launch(cpu_kernels.backward, [*inputs, grad_value, grad_offsets, grad_weights], value, shapes, weights)
    return grad_value.to(value.dtype), grad_offsets.to(offsets.dtype), grad_weights.to(weights.dtype)


def _readable(*tensors: Tensor) -> list[Tensor]:
    return [(x if x.dtype == torch.bfloat16 else x.float()).contiguous() for x in tensors]


def _zeros(size: int, dtype: torch.dtype = torch.float32) -> np.ndarray:
    # Torch aligns to cache lines, which NumPy does not. NumPy fills without starting nested threads.
    array = torch.empty(size, dtype=dtype, device="cpu").numpy()
    array.fill(0)
    return array


def _launch(kernel: Any, tensors: list[Tensor], value: Tensor, shapes: Tensor, weights: Tensor) -> None:
    batch, pixels, heads, channels = value.shape
    _, queries, _, level_count, points = weights.shape
    map_sizes = shapes.tolist()
    if min(map(min, map_sizes)) < 1 or sum(h * w for h, w in map_sizes) != pixels:
        raise ValueError(f"shapes {map_sizes} must be positive and cover the {pixels} pixels of value")
    levels, lanes, cells = cpu_kernels.lay_out(map_sizes, points)
    if cells > MAX_CELLS:
        raise ValueError(f"shapes {map_sizes} exceed {MAX_CELLS} pixels with their borders")
    sizes = (pixels, queries, heads, channels, level_count, points, cells)
    map_size = -(-channels // BLOCK) * cells * BLOCK
    arrays = [flat_array(tensor) for tensor in tensors]
    compiled = compile_kernel(kernel, tuple(array.dtype.name for array in arrays))
    tasks = iter([(image, head) for image in range(batch) for head in range(heads)])

    def work() -> None:
        scratch = [_zeros(map_size), _zeros(2 * GROUP, torch.int32), _zeros(4 * GROUP)]
        if kernel is cpu_kernels.backward:
            scratch += [_zeros(map_size), _zeros(4 * GROUP * GROUP)]
        for image, head in tasks:
            compiled(*arrays, levels, lanes, sizes, *scratch, image, head)

    # All of them even if some stay idle: OpenMP ends the threads that a smaller team leaves out.
    run_on_threads(work, torch.get_num_threads())
