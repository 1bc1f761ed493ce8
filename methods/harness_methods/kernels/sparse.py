"""A sparse product for tables larger than the CPU cache. It needs no torch, and rounds exactly as SciPy's does."""

import numpy as np

from harness_methods.kernels.simd import kernel, prefetch

PREFETCH_DISTANCE = 32
DOUBLES_PER_LINE = 8


READ_ONLY_INDICES = "Array(int32, 1, 'C', readonly=True)"
"""Ray delivers a graph's arrays read-only."""


@kernel(READ_ONLY_INDICES, READ_ONLY_INDICES, "float64[:, ::1]", "float64[::1]")
def sum_rows(pointers: np.ndarray, indices: np.ndarray, table: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Return a binary CSR matrix times `table`, with each row divided by its entry of `divisors`."""
    width, last = table.shape[1], len(indices) - 1
    out = np.empty((len(pointers) - 1, width))
    for row in range(len(out)):
        for column in range(width):
            out[row, column] = 0
        for edge in range(pointers[row], pointers[row + 1]):
            next_source, source = indices[min(edge + PREFETCH_DISTANCE, last)], np.uint32(indices[edge])
            for column in range(0, width, DOUBLES_PER_LINE):
                prefetch(table, next_source, column)
            prefetch(table, next_source, width - 1)
            for column in range(width):
                out[row, column] += table[source, column]
        for column in range(width):
            out[row, column] /= divisors[row]
    return out
