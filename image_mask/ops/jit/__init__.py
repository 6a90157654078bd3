"""What the Numba kernels share: vector types, compilation and threads."""
