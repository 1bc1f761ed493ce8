"""The CPU kernels of the fused operators, compiled by Numba."""
