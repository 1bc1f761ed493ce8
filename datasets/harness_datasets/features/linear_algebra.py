"""Matrix routines that features, methods and lexicon expansion share."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import coo_array, csr_array


def compute_row_norms(vectors: np.ndarray) -> np.ndarray:
    """Returns (rows, 1): the L2 norm of each row, or 1 for a zero row, so that it is safe as a divisor."""
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(norms > 0, norms, 1)


def normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """Returns `vectors` with each row scaled to unit L2 norm. A zero row stays zero."""
    return vectors / compute_row_norms(vectors)


def compute_ppmi(counts: coo_array | csr_array) -> csr_array:
    """Returns the positive pointwise mutual information of `counts`, with a small positive floor.

    Column totals are raised to 0.75, which keeps rare contexts from dominating (Levy et al. 2015).
    """
    weights = counts.tocsr().astype(np.float64).tocoo()
    smoothed = np.asarray(weights.sum(axis=0)) ** 0.75
    expected = np.asarray(weights.sum(axis=1))[weights.row] * smoothed[weights.col] / smoothed.sum()
    weights.data = np.maximum(np.log(weights.data / expected), 1e-3)
    return weights.tocsr()


def embed_rows(matrix: csr_array, width: int, iteration_count: int | Literal["auto"] = "auto") -> np.ndarray:
    """Returns (rows, width): U·√Σ of the randomized truncated SVD of `matrix`, padded with zero columns."""
    from sklearn.utils.extmath import randomized_svd
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # BLAS rounds differently for each thread count, which changes a network's picks.
        left, singular, _ = randomized_svd(matrix, min(width, *matrix.shape), n_iter=iteration_count, random_state=0)
    return np.pad(left * np.sqrt(singular), ((0, 0), (0, width - len(singular))))
