"""The PyTorch backend: one code path for a GPU and for the CPU, where it can be checked against the Numba one."""
