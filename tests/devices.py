"""Marks for the tests that hold on some machines alone."""

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
two_processes = pytest.mark.skipif(
    torch.cuda.device_count() == 1, reason="two processes need two GPUs, or none"
)


def without_gpu(reason):
    return pytest.mark.skipif(torch.cuda.is_available(), reason=reason)
