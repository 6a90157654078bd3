"""Tensor operations with a fast path for each device."""
