"""Numba kernels for Swin's window attention. Each window's head is done in scratch that stays in cache.

Scores are held transposed, a key to a row and a query to a vector lane, so that the softmax needs no sum
across lanes. The backward pass computes them again, so autograd keeps none.

Every tensor comes as a flat array. `sizes` is (L, W, N, H, D, side): L tokens an image, W windows of N
slots, H heads of D channels, and the length of a row of scores.

    qkv (B, L, 3, H, D)    padding (3, H, D)    bias (H, side, side), transposed like the scores
    out (B, L, H, D)       tokens (W, N)        regions (W, N)

A call does the units from `first` to before `last`, of B * W * H. No two units write to the same token's
head, and each thread has its own gradients of `padding` and `bias`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from image_mask.models.swin_windows import APART
from image_mask.ops.jit.compiler import helper, inline
from image_mask.ops.jit.simd import floor, full, keep_within, load, prefetch, store

LANES = 32  # Also the most channels in a head: every published Swin has 32.
ROWS = 7  # Rows of a product in flight. 7 x 32 floats fill half of AVX-512's registers, and 7 divides 49.

Array = np.ndarray
Sizes = tuple[int, int, int, int, int, int]

_intrinsic: Any = intrinsic  # Numba's annotations count the first argument, which callers do not pass.


def plan(slots: int) -> tuple[int, int]:
    """`side`, which has room for whole groups of rows and of lanes, and the size of a thread's scratch."""
    side = -(-(slots + ROWS - 1) // LANES) * LANES
    return side, 5 * side * LANES + 2 * side * side


def _repeat(element: ir.Type, value: float) -> ir.Constant:
    return ir.Constant(ir.VectorType(element, LANES), [element(value)] * LANES)


@_intrinsic
def _maximum(typer: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return left(left, right), emit


@_intrinsic
def _reciprocal(typer: Any, vector: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        return builder.fdiv(_repeat(ir.FloatType(), 1), args[0])

    return vector(vector), emit


@_intrinsic
def _power_of_two(typer: Any, exponent: Any) -> Any:
    """For whole exponents up to 0. Below -80 it is 0, which keeps slow denormals out of the products."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> ir.Value:
        real, shift = ir.FloatType(), _repeat(ir.IntType(32), 23)
        # Adding 2 ** 23 leaves the biased exponent in the lowest bits.
        biased = builder.bitcast(builder.fadd(args[0], _repeat(real, 2**23 + 127)), shift.type)
        power = builder.bitcast(builder.shl(biased, shift), args[0].type)
        return builder.select(builder.fcmp_ordered("<", args[0], _repeat(real, -80)), _repeat(real, 0), power)

    return exponent(exponent), emit


@inline
def _exp(x: Any) -> Any:
    """For x <= 0, to float32's precision: a power of two, times the Taylor series of what is left."""
    exponent = floor(x * 1.4426950408889634 + 0.5)
    r = x - exponent * 0.6931471805599453
    series = 1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * _power_of_two(exponent)


@inline
def _get(array: Array, at: int) -> Any:
    return load(array, at, LANES, LANES)


@inline
def _prefetch(array: Array, at: int) -> None:
    """Ask for the next head's channels, which the hardware does not foresee."""
    prefetch(array, at)
    prefetch(array, at + LANES // 2)


@helper
def _transpose(scratch: Array, out: int, source: int) -> None:
    """Transpose a LANES x LANES matrix between two offsets into `scratch`."""
    for row in range(LANES):
        for column in range(LANES):
            scratch[np.uint64(out + column * LANES + row)] = scratch[np.uint64(source + row * LANES + column)]


@helper
def _multiply(
    scratch: Array,
    out: int,
    out_step: int,
    left: int,
    steps: tuple[int, int],
    right: int,
    rows: int,
    depth: int,
) -> None:
    """`out = left @ right`, where the three are offsets into `scratch`.

    `left` is (rows, depth), with these `steps` along its axes, and `right` is (depth, LANES). Whole groups
    of ROWS rows are written, `out_step` apart.
    """
    row_step, step = steps
    for row in range(0, rows, ROWS):
        a = b = c = d = e = f = g = full(0.0, LANES)
        for k in range(depth):
            vector = _get(scratch, right + k * LANES)
            at = left + row * row_step + k * step
            # Unsigned, or Numba checks each index for being negative.
            a += scratch[np.uint64(at)] * vector
            b += scratch[np.uint64(at + row_step)] * vector
            c += scratch[np.uint64(at + 2 * row_step)] * vector
            d += scratch[np.uint64(at + 3 * row_step)] * vector
            e += scratch[np.uint64(at + 4 * row_step)] * vector
            f += scratch[np.uint64(at + 5 * row_step)] * vector
            g += scratch[np.uint64(at + 6 * row_step)] * vector
        at = out + row * out_step
        store(scratch, at, LANES, a)
        store(scratch, at + out_step, LANES, b)
        store(scratch, at + 2 * out_step, LANES, c)
        store(scratch, at + 3 * out_step, LANES, d)
        store(scratch, at + 4 * out_step, LANES, e)
        store(scratch, at + 5 * out_step, LANES, f)
        store(scratch, at + 6 * out_step, LANES, g)


@helper
def _dot_products(scratch: Array, out: int, keys: int, queries: int, spare: int, sizes: Sizes) -> None:
    """`out = keys @ queries.T`, for two (N, LANES) matrices."""
    _, _, slots, _, channels, side = sizes
    for first in range(0, slots, LANES):
        _transpose(scratch, spare, queries + first * LANES)
        _multiply(scratch, out + first, side, keys, (LANES, 1), spare, slots, channels)


@inline
def _locate(unit: int, sizes: Sizes) -> tuple[int, int, int]:
    """A unit's first token of the image, first slot of the window, and head."""
    length, windows, slots, heads, _, _ = sizes
    return unit // heads // windows * length, unit // heads % windows * slots, unit % heads


@inline
def _layout(sizes: Sizes) -> tuple[int, int, int, int, int, int, int]:
    """Where scratch holds queries, keys, values, the output's gradient and a spare, each (side, LANES);
    then the attention weights and their gradient, each (side, side)."""
    side = sizes[5]
    size = side * LANES
    return 0, size, 2 * size, 3 * size, 4 * size, 5 * size, 5 * size + side * side


@helper
def _weigh(
    qkv: Array,
    padding: Array,
    bias: Array,
    tokens: Array,
    regions: Array,
    scratch: Array,
    sizes: Sizes,
    scale: float,
    unit: int,
) -> None:
    """Gather a unit's scaled queries, keys and values into `scratch`, and work out its attention weights."""
    length, _, slots, heads, channels, side = sizes
    queries, keys, _, _, spare, weights, _ = _layout(sizes)
    image, window, head = _locate(unit, sizes)
    for slot in range(slots):
        token = tokens[window + slot]
        for part in range(3):
            at = (part * heads + head) * channels
            if token < length:
                at += (image + token) * 3 * heads * channels
                vector = load(qkv, at, channels, LANES)
                _prefetch(qkv, at + channels)
            else:
                vector = load(padding, at, channels, LANES)
            store(scratch, (part * side + slot) * LANES, LANES, vector if part else vector * scale)
    _dot_products(scratch, weights, keys, queries, spare, sizes)

    shifted = regions[window] != regions[window + slots - 1]
    for first in range(0, slots, LANES):
        column = weights + first
        query_regions = load(regions, window + first, slots - first, LANES)
        highest = full(-np.inf, LANES)
        for key in range(slots):
            score = _get(scratch, column + key * side) + _get(bias, (head * side + key) * side + first)
            if shifted:
                region = regions[window + key]
                score += keep_within(full(APART, LANES), query_regions, region, region + 1) - APART
            highest = _maximum(score, highest)
            store(scratch, column + key * side, LANES, score)
        total = full(0.0, LANES)
        for key in range(slots):
            weight = _exp(_get(scratch, column + key * side) - highest)
            total += weight
            store(scratch, column + key * side, LANES, weight)
        share = _reciprocal(total)
        for key in range(slots):
            store(scratch, column + key * side, LANES, _get(scratch, column + key * side) * share)


def forward(
    qkv: Array,
    padding: Array,
    bias: Array,
    tokens: Array,
    regions: Array,
    out: Array,
    scratch: Array,
    sizes: Sizes,
    scale: float,
    first: int,
    last: int,
) -> None:
    length, _, slots, heads, channels, side = sizes
    _, _, values, _, spare, weights, _ = _layout(sizes)
    for unit in range(first, last):
        image, window, head = _locate(unit, sizes)
        _weigh(qkv, padding, bias, tokens, regions, scratch, sizes, scale, unit)
        _multiply(scratch, spare, LANES, weights, (1, side), values, slots, slots)
        for slot in range(slots):
            token = tokens[window + slot]
            if token < length:
                at = ((image + token) * heads + head) * channels
                store(out, at, channels, _get(scratch, spare + slot * LANES))
                _prefetch(out, at + channels)


def backward(
    qkv: Array,
    padding: Array,
    bias: Array,
    tokens: Array,
    regions: Array,
    grad_out: Array,
    grad_qkv: Array,
    grad_padding: Array,
    grad_bias: Array,
    scratch: Array,
    sizes: Sizes,
    scale: float,
    first: int,
    last: int,
) -> None:
    length, _, slots, heads, channels, side = sizes
    queries, keys, values, grads, spare, weights, grad_scores = _layout(sizes)
    for unit in range(first, last):
        image, window, head = _locate(unit, sizes)
        _weigh(qkv, padding, bias, tokens, regions, scratch, sizes, scale, unit)
        for slot in range(slots):
            token = tokens[window + slot]
            at = ((image + token) * heads + head) * channels
            grad = load(grad_out, at, channels, LANES) if token < length else full(0.0, LANES)
            store(scratch, grads + slot * LANES, LANES, grad)
            _prefetch(grad_out, at + channels)

        _dot_products(scratch, grad_scores, values, grads, spare, sizes)
        for column in range(0, slots, LANES):  # Back through the softmax.
            mean = full(0.0, LANES)
            for at in range(column, slots * side, side):
                mean += _get(scratch, weights + at) * _get(scratch, grad_scores + at)
            for at in range(column, slots * side, side):
                grad = _get(scratch, weights + at) * (_get(scratch, grad_scores + at) - mean)
                store(scratch, grad_scores + at, LANES, grad)
                in_bias = head * side * side + at
                store(grad_bias, in_bias, LANES, _get(grad_bias, in_bias) + grad)

        for part in range(3):
            if part == 0:
                _multiply(scratch, spare, LANES, grad_scores, (1, side), keys, slots, slots)
            elif part == 1:
                _multiply(scratch, spare, LANES, grad_scores, (side, 1), queries, slots, slots)
            else:
                _multiply(scratch, spare, LANES, weights, (side, 1), grads, slots, slots)
            for slot in range(slots):
                token = tokens[window + slot]
                grad = _get(scratch, spare + slot * LANES) * (1.0 if part else scale)
                at = (part * heads + head) * channels
                if token < length:
                    at += (image + token) * 3 * heads * channels
                    store(grad_qkv, at, channels, grad)
                    _prefetch(grad_qkv, at + channels)
                else:
                    store(grad_padding, at, channels, load(grad_padding, at, channels, LANES) + grad)
