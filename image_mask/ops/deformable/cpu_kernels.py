"""The Numba kernels. One call handles one head of one image, so no two calls write to the same place.

A head's pixels lie H * D elements apart in `value`, a stride that leaves most of each cache unused. So
a call first copies them into `maps`: float32 cells of BLOCK channels, row after row, with a border of
zeros that spares the inner loops every bounds check. Samples further out all read the zeros in cells
0 and 1. Samples are placed GROUP at a time, one to a vector lane.

Every tensor comes as a flat array. `sizes` is (S, Q, H, D, L, P, cells in one block of `maps`).
"""

from typing import Any

import numpy as np

from image_mask.ops.jit.compiler import inline
from image_mask.ops.jit.simd import (
    floor,
    fold,
    full,
    interleave,
    keep_within,
    load,
    prefetch,
    row_sums,
    store,
    take,
    unzip,
)

BLOCK = 32
GROUP = 16
PAIRS = 2 * GROUP
AHEAD = 8  # Queries or pixels to prefetch ahead: the hardware does not follow a head's stride well.

Array = np.ndarray
Sizes = tuple[int, int, int, int, int, int, int]


def lay_out(shapes: list[list[int]], points: int) -> tuple[Array, Array, int]:
    """Plan `maps` for levels of these (height, width).

    Returns:
        Each level's (height, width, cell of its first pixel), (L, 3); for each group of samples, every
        lane's height, width, first cell and level within the group, flat; and the number of cells.
    """
    levels, cells = [], 0
    for height, width in shapes:
        # One zero ends a row and starts the next; a row of them lies above the level and another below.
        levels.append((height, width, cells + width + 2))
        cells += (height + 2) * (width + 1) + 1
    table = np.array(levels, np.int64)
    samples = np.arange(-(-len(shapes) * points // GROUP) * GROUP).reshape(-1, GROUP)
    level = np.minimum(samples // points, len(shapes) - 1)
    lanes = np.stack([*table.T[:, level], level - level[:, :1]], axis=1)
    return table, lanes.astype(np.float32).ravel(), cells


@inline
def _copy_head(
    tensor: Array, maps: Array, levels: Array, sizes: Sizes, image: int, head: int, pack: bool
) -> None:
    """Copy one head of a (B, S, H, D) tensor into `maps` if `pack`, or else back."""
    pixels, _, heads, channels, _, _, cells = sizes
    for channel in range(0, channels, BLOCK):
        at = (image * pixels * heads + head) * channels + channel
        for level in range(len(levels)):
            width = levels[level, 1]
            for y in range(levels[level, 0]):
                row = channel * cells + (levels[level, 2] + y * (width + 1)) * BLOCK
                for x in range(width):
                    _prefetch_pair(tensor, at + 2 * AHEAD * heads * channels)
                    if pack:
                        store(maps, row + x * BLOCK, BLOCK, load(tensor, at, channels - channel, BLOCK))
                    else:
                        store(tensor, at, channels - channel, load(maps, row + x * BLOCK, BLOCK, BLOCK))
                    at += heads * channels


@inline
def _prefetch_pair(array: Array, start: int) -> None:
    prefetch(array, start)
    prefetch(array, start + 16)


@inline
def _place(
    origin: Array,
    scale: Array,
    offsets: Array,
    lanes: Array,
    corners: Array,
    sizes: Sizes,
    query: int,
    first: int,
    at: int,
) -> tuple[Any, Any, Any, Any]:
    """Place the group that starts at a query's sample `first`, which is sample `at` of all.

    Writes the cells of the upper left, then of the lower left neighbours to `corners`. Returns how far
    right of and below the first each sample lies, and the pixels that it moves per unit of x and y offset.
    """
    _, _, _, _, levels, points, _ = sizes
    height = load(lanes, 4 * first, GROUP, GROUP)
    width = load(lanes, 4 * first + GROUP, GROUP, GROUP)
    start = load(lanes, 4 * first + 2 * GROUP, GROUP, GROUP)
    level = load(lanes, 4 * first + 3 * GROUP, GROUP, GROUP)
    skipped = first // points if first else 0
    frame, count = 2 * (query * levels + skipped), 2 * (levels - skipped)
    origin_x, origin_y = unzip(load(origin, frame, count, PAIRS))
    scale_x, scale_y = unzip(load(scale, frame, count, PAIRS))
    scale_x, scale_y = take(scale_x, level), take(scale_y, level)
    offset_x, offset_y = unzip(load(offsets, 2 * at, 2 * (levels * points - first), PAIRS))
    x = (take(origin_x, level) + offset_x * scale_x) * width - 0.5
    y = (take(origin_y, level) + offset_y * scale_y) * height - 0.5
    left, top = floor(x), floor(y)
    upper = start + top * (width + 1.0) + left
    lower = upper + width + 1.0
    store(corners, 0, GROUP, keep_within(keep_within(upper, x, -1.0, width), y, -1.0, height))
    store(corners, GROUP, GROUP, keep_within(keep_within(lower, x, -1.0, width), y, -1.0, height))
    return x - left, y - top, scale_x * width, scale_y * height


@inline
def _share_out(shares: Array, weight: Any, right: Any, down: Any) -> None:
    """Split each weight among four neighbours. A location that is not finite makes all four NaN."""
    upper, lower = weight * (1.0 - down), weight * down
    store(shares, 0, GROUP, upper * (1.0 - right))
    store(shares, GROUP, GROUP, upper * right)
    store(shares, 2 * GROUP, GROUP, lower * (1.0 - right))
    store(shares, 3 * GROUP, GROUP, lower * right)


def forward(
    value: Array,
    origin: Array,
    scale: Array,
    offsets: Array,
    weights: Array,
    out: Array,
    levels: Array,
    lanes: Array,
    sizes: Sizes,
    maps: Array,
    corners: Array,
    shares: Array,
    image: int,
    head: int,
) -> None:
    _, queries, heads, channels, level_count, points, cells = sizes
    samples = level_count * points
    _copy_head(value, maps, levels, sizes, image, head, True)
    for channel in range(0, channels, BLOCK):
        for query in range(image * queries, (image + 1) * queries):
            row = query * heads + head
            ahead = row + AHEAD * heads
            _prefetch_pair(offsets, 2 * ahead * samples)
            _prefetch_pair(out, ahead * channels + channel)
            prefetch(weights, ahead * samples)
            # Four sums, so that no multiply-add waits for the one before.
            a = b = c = d = full(0.0, BLOCK)
            for first in range(0, samples, GROUP):
                at, count = row * samples + first, min(samples - first, GROUP)
                right, down, _, _ = _place(origin, scale, offsets, lanes, corners, sizes, query, first, at)
                _share_out(shares, load(weights, at, count, GROUP), right, down)
                for lane in range(count):
                    upper = channel * cells + corners[lane] * BLOCK
                    lower = channel * cells + corners[GROUP + lane] * BLOCK
                    a += shares[lane] * load(maps, upper, BLOCK, BLOCK)
                    b += shares[GROUP + lane] * load(maps, upper + BLOCK, BLOCK, BLOCK)
                    c += shares[2 * GROUP + lane] * load(maps, lower, BLOCK, BLOCK)
                    d += shares[3 * GROUP + lane] * load(maps, lower + BLOCK, BLOCK, BLOCK)
            store(out, row * channels + channel, channels - channel, (a + b) + (c + d))


@inline
def _visit(
    maps: Array, grad_maps: Array, shares: Array, products: Array, grad: Any, at: int, slot: int
) -> None:
    """Give one neighbour its share of `grad`, and leave the terms of their dot product in `products`."""
    store(products, slot * GROUP, GROUP, fold(grad * load(maps, at, BLOCK, BLOCK)))
    store(grad_maps, at, BLOCK, load(grad_maps, at, BLOCK, BLOCK) + shares[slot] * grad)


def backward(
    grad_out: Array,
    value: Array,
    origin: Array,
    scale: Array,
    offsets: Array,
    weights: Array,
    grad_value: Array,
    grad_offsets: Array,
    grad_weights: Array,
    levels: Array,
    lanes: Array,
    sizes: Sizes,
    maps: Array,
    corners: Array,
    shares: Array,
    grad_maps: Array,
    products: Array,
    image: int,
    head: int,
) -> None:
    _, queries, heads, channels, level_count, points, cells = sizes
    samples = level_count * points
    _copy_head(value, maps, levels, sizes, image, head, True)
    for at in range(0, len(grad_maps), BLOCK):
        store(grad_maps, at, BLOCK, full(0.0, BLOCK))
    for query in range(image * queries, (image + 1) * queries):
        row = query * heads + head
        ahead = row + AHEAD * heads
        _prefetch_pair(offsets, 2 * ahead * samples)
        _prefetch_pair(grad_offsets, 2 * ahead * samples)
        _prefetch_pair(grad_out, ahead * channels)
        prefetch(weights, ahead * samples)
        prefetch(grad_weights, ahead * samples)
        for first in range(0, samples, GROUP):
            at, count = row * samples + first, min(samples - first, GROUP)
            right, down, step_x, step_y = _place(
                origin, scale, offsets, lanes, corners, sizes, query, first, at
            )
            weight = load(weights, at, count, GROUP)
            _share_out(shares, weight, right, down)
            # The gradient's dot product with each neighbour: a b above, c d below.
            a = b = c = d = full(0.0, GROUP)
            for channel in range(0, channels, BLOCK):
                grad = load(grad_out, row * channels + channel, channels - channel, BLOCK)
                for lane in range(count):
                    upper = channel * cells + corners[lane] * BLOCK
                    lower = channel * cells + corners[GROUP + lane] * BLOCK
                    _visit(maps, grad_maps, shares, products, grad, upper, lane)
                    _visit(maps, grad_maps, shares, products, grad, upper + BLOCK, GROUP + lane)
                    _visit(maps, grad_maps, shares, products, grad, lower, 2 * GROUP + lane)
                    _visit(maps, grad_maps, shares, products, grad, lower + BLOCK, 3 * GROUP + lane)
                a += row_sums(products, 0, GROUP)
                b += row_sums(products, GROUP * GROUP, GROUP)
                c += row_sums(products, 2 * GROUP * GROUP, GROUP)
                d += row_sums(products, 3 * GROUP * GROUP, GROUP)
            above, below = a + right * (b - a), c + right * (d - c)
            slope_x, slope_y = (b - a) + down * ((d - c) - (b - a)), below - above
            store(grad_weights, at, count, above + down * slope_y)
            store(
                grad_offsets,
                2 * at,
                2 * count,
                interleave(weight * step_x * slope_x, weight * step_y * slope_y),
            )
    _copy_head(grad_value, grad_maps, levels, sizes, image, head, False)
