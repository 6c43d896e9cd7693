"""The network as Numba kernels for a CPU. docs/kernels.md derives them."""
