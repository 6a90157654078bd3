"""Run Python functions that release the GIL on torch's own OpenMP threads.

Those threads spin for a while after every torch op, so any second pool would compete with them for the
cores. Numba's `parallel=True` shares them only by luck of the installation, and then aborts after a fork.
"""

import ctypes
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def run_on_threads(work: Callable[[], None], threads: int) -> None:
    """Call `work` at once on at least one thread and at most `threads`, and raise what it raises."""
    if threads <= 1:
        work()
        return
    parallel = _openmp_parallel()
    if parallel is None:
        with ThreadPoolExecutor(threads) as pool:
            for future in [pool.submit(work) for _ in range(threads)]:
                future.result()
        return

    errors: list[BaseException] = []

    def body(_: int | None) -> None:
        try:
            work()
        except BaseException as error:  # ctypes would only print it, even a KeyboardInterrupt.
            errors.append(error)

    parallel(_Body(body), None, threads, 0)
    if errors:
        raise errors[0]


def run_in_shares(work: Callable[[int, int, int], None], units: int, shares: int) -> None:
    """Calls `work(share, first, last)` for even runs of `units`, which are the same on every call."""
    waiting = iter(range(shares))

    def take() -> None:
        for share in waiting:
            work(share, units * share // shares, units * (share + 1) // shares)

    run_on_threads(take, shares)


@functools.cache
def _openmp_parallel() -> Callable[..., None] | None:
    """The entry point of `#pragma omp parallel` in the runtime that torch is linked to, if it has one."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except AttributeError, OSError:
        return None
    parallel.argtypes = [_Body, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    parallel.restype = None
    return parallel
