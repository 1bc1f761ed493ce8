"""Small array routines that several methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def get_edge_indices(matrix: csr_array, rows: np.ndarray) -> np.ndarray:
    """Return the indices of the entries of `rows` in `matrix.indices` and `matrix.data`. Faster than `matrix[rows]`."""
    starts = matrix.indptr[rows]
    lengths = matrix.indptr[rows + 1] - starts
    offsets = np.repeat(starts - (lengths.cumsum() - lengths), lengths)
    return offsets + np.arange(len(offsets))


def sigmoid(values: np.ndarray) -> np.ndarray:
    """Return the logistic function of `values` by way of tanh, which NumPy vectorises and which cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * values)
