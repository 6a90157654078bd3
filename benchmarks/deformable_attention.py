"""Time deformable attention's kernel beside the plain torch form, on the CPU and on a GPU if there is one.

Both start from a layer's raw offsets and logits. Usage: python benchmarks/deformable_attention.py
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from image_mask.ops.deformable import attend
from image_mask.ops.deformable.plain import plain_attention

HEADS, CHANNELS, POINTS = 8, 32, 4
SMALL = [(60, 80), (30, 40), (15, 20), (8, 10)]
LARGE = [(100, 167), (50, 84), (25, 42), (13, 21)]
# The batch, the levels, and the number of queries, which in an encoder is one for each pixel.
CASES = {
    "encoder 480x640": (1, SMALL, None),
    "decoder 480x640": (1, SMALL, 900),
    "encoder 800x1333": (1, LARGE, None),
    "encoder 4 x 240x320": (4, [*SMALL[1:], (4, 5)], None),
}


def plain_attend(value: Tensor, shapes: Tensor, reference: Tensor, offsets: Tensor, logits: Tensor) -> Tensor:
    weights = logits.unflatten(2, (HEADS, -1)).softmax(3).unflatten(3, (-1, POINTS))
    locations = reference[:, :, None, :, None] + offsets.view(*weights.shape, 2) / shapes.flip(1)[:, None]
    return plain_attention(value, shapes, locations, weights)


def make_inputs(case: str, device: str, dtype: torch.dtype) -> list[Tensor]:
    batch, sizes, queries = CASES[case]
    axes = [[(torch.arange(n) + 0.5) / n for n in size] for size in sizes]
    pixels = torch.cat([torch.cartesian_prod(*axis).flip(1) for axis in axes])
    centres = pixels if queries is None else torch.rand(queries, 2)
    reference = centres[None, :, None].repeat(batch, 1, len(sizes), 1)
    value = torch.randn(batch, len(pixels), HEADS, CHANNELS)
    logits = torch.randn(batch, len(centres), HEADS * len(sizes) * POINTS)
    offsets = 3 * torch.randn(batch, len(centres), 2 * logits.shape[2])
    value, offsets, logits = (x.to(device, dtype).requires_grad_() for x in (value, offsets, logits))
    return [value, torch.tensor(sizes, device=device), reference.to(device), offsets, logits]


def best_ms(function: Callable[[], object], device: str, seconds: float) -> float:
    times: list[float] = []
    function()  # The first call compiles.
    while sum(times) < seconds:
        torch.get_device_module(device).synchronize()
        start = time.perf_counter()
        function()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    parser.add_argument("--seconds", type=float, default=0.5, help="time spent on each figure")
    args = parser.parse_args()
    torch.manual_seed(0)
    print(f"Best times in ms, {args.dtype}, {torch.get_num_threads()} CPU threads")
    print(f"{'':26}{'forward':>10}{'plain':>10}{'backward':>10}{'plain':>10}")
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        for case in CASES:
            inputs = make_inputs(case, device, getattr(torch, args.dtype))
            leaves = [x for x in inputs if x.requires_grad]
            forward, backward = [], []
            for function in (attend, plain_attend):
                forward.append(best_ms(partial(function, *inputs), device, args.seconds))
                out = function(*inputs)
                step = partial(torch.autograd.grad, out, leaves, torch.randn_like(out), retain_graph=True)
                backward.append(best_ms(step, device, args.seconds))
            print(f"{device:5}{case:21}" + "".join(f"{ms:10.2f}" for ms in forward + backward))


if __name__ == "__main__":
    main()
