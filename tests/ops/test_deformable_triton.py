"""What can be shown of the Triton kernel without a GPU."""

import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from image_mask.ops.deformable import op


def test_kernel_passes_the_device_tests_in_the_interpreter():
    pytest.importorskip("triton")
    # Triton reads the switch as it is imported, so this takes a process of its own.
    tests = Path(__file__).with_name("test_deformable.py")
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-k",
            "cpu and not registration",
            tests,
        ],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def compiled_kernels(monkeypatch, tmp_path):
    """Make every launch stop once it has compiled for sm_90, and collect the results."""
    triton = pytest.importorskip("triton")
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: "absent",
        get_current_stream=lambda device: None,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    kernels, run = [], triton.JITFunction.run

    def compile_only(self, *args, warmup, **kwargs):
        kernels.append(run(self, *args, warmup=True, **kwargs))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    return kernels


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_kernel_compiles_for_sm_90(compiled_kernels, dtype):
    from image_mask.ops.deformable import cuda

    value, offsets = torch.zeros(1, 4, 8, 32, dtype=dtype), torch.zeros(1, 3, 8, 4, 4, 2, dtype=dtype)
    shapes, frame = torch.ones(4, 2, dtype=torch.int64), torch.zeros(1, 3, 4, 2)
    inputs = value, shapes, frame, frame, offsets, torch.zeros(1, 3, 8, 4, 4)
    cuda.backward(cuda.forward(*inputs), *inputs)
    forward, backward = (kernel.asm for kernel in compiled_kernels)
    assert forward["cubin"] and backward["cubin"]
    assert "add.v4.f32" in backward["ptx"]  # Atomics, four channels at a time.


def test_probe_compiles_for_sm_90(compiled_kernels, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    assert op.triton_works.__wrapped__(torch.device("cuda"))
    assert compiled_kernels[0].asm["cubin"]


def test_missing_triton_means_the_plain_form(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "image_mask.ops.deformable.cuda", raising=False)
    with pytest.warns(UserWarning, match="slow path.*triton"):
        assert not op.triton_works.__wrapped__(torch.device("cuda"))
