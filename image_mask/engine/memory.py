"""Main memory: saying early that there is too little, and not paying for the same pages at every step."""

import ctypes
import os
import platform
from pathlib import Path
from statistics import fmean
from typing import Any

import psutil
import torch
from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch.multiprocessing.reductions import StorageWeakRef

from image_mask.engine.hooks import bare_model
from image_mask.engine.norms import own_random_numbers, training_batches
from image_mask.errors import UserError

GIB = 2**30
HEADROOM = 3  # later batches may have larger images, and the heap has gaps
CGROUP = Path("/sys/fs/cgroup")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h
DEFAULT_MMAP_MAX = 65536


def reuse_freed_memory(reuse: bool = True) -> None:
    """glibc maps each large tensor afresh, and the kernel then zeroes and faults in every page of it.

    Reuse is faster, but tensors of changing sizes leave gaps in the heap. This also hands those back.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0 if reuse else DEFAULT_MMAP_MAX)
        libc.mallopt(M_TRIM_THRESHOLD, -1)
        libc.malloc_trim(0)


def available_memory() -> int:
    """Bytes, within a container's limit if there is one."""
    available = psutil.virtual_memory().available
    limit = CGROUP / "memory.max"
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        used = dict(line.split() for line in (CGROUP / "memory.stat").read_text().splitlines())["anon"]
        return min(available, int(text) - int(used))
    return available


def require_memory(each: float, processes: int, available: int) -> None:
    if each * processes > available:
        who = f"{processes} processes need" if processes > 1 else "This run needs"
        raise UserError(
            f"Too little memory: {who} at least {each * processes / GIB:.1f} GiB more, and "
            f"{available / GIB:.1f} GiB is free.\nUse {'fewer processes, ' * (processes > 1)}a smaller "
            "train_dataloader.batch_size, or a mini config."
        )


def saved_for_backward(model: Any, batch: dict[str, Any]) -> int:
    """Runs `batch` forward, counting the bytes that the backward pass would keep, and keeping none."""
    saved = {}

    def note(tensor: torch.Tensor) -> None:
        saved[StorageWeakRef(tensor.untyped_storage())] = tensor.untyped_storage().nbytes()

    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]  # such as batch norms' statistics
    with torch.random.fork_rng(devices=[]), torch.autograd.graph.saved_tensors_hooks(note, torch.as_tensor):
        model.train()
        model(**model.data_preprocessor(batch, True), mode="loss")
    for buffer, before in buffers:
        buffer.copy_(before)
    weights = {StorageWeakRef(parameter.untyped_storage()) for parameter in model.parameters()}
    return sum(size for storage, size in saved.items() if storage not in weights)


class CheckMemory(Hook):
    """On CPUs, running out of memory is a silent kill. This saves memory, or refuses a hopeless run."""

    def before_run(self, runner: Runner) -> None:
        from image_mask.models.gdino.detector import FastGroundingDINO  # the launcher needs no models

        model = bare_model(runner)
        processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        # AdamW's two moments. DDP has made room for the gradients already.
        state = (2 if runner.distributed else 3) * sum(
            p.nbytes for p in model.parameters() if p.requires_grad
        )
        available = min(all_gather_object(available_memory()))
        require_memory(state, processes, available)
        with own_random_numbers(runner.seed):
            (batch,) = training_batches(runner.train_dataloader, 1)

        def activations() -> float:
            with runner.optim_wrapper.optim_context(model):
                return fmean(all_gather_object(saved_for_backward(model, batch)))

        kept = activations()
        reuse_freed_memory()
        if isinstance(model, FastGroundingDINO) and (state + HEADROOM * kept) * processes > available:
            runner.logger.info(
                "Memory is tight, so activations are recomputed: the same results, more slowly"
            )
            for part in model.modules():
                if hasattr(part, "with_cp"):
                    vars(part)["with_cp"] = True
            kept = activations()
        require_memory(state + kept, processes, available)
        self.reserve, self.reuse = available / 3, (state + HEADROOM * kept) * processes < available / 2
        reuse_freed_memory(self.reuse)  # else the loader's workers would inherit that batch's pages

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if available_memory() < self.reserve:
            reuse_freed_memory(self.reuse)
