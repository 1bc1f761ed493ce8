import numpy as np
from scipy.sparse import random_array
from threadpoolctl import threadpool_limits

from harness_datasets.features.linear_algebra import embed_rows


def test_embedding_does_not_depend_on_thread_count():
    matrix = random_array((3000, 2000), density=0.005, format="csr", rng=0)
    embed_rows(matrix, 1)  # Loads every BLAS library, so that the limits apply to all.
    with threadpool_limits(1):
        expected = embed_rows(matrix, 50)
    with threadpool_limits(2):
        assert np.array_equal(embed_rows(matrix, 50), expected)
