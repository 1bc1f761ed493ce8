from math import log

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy.sparse import csr_array

from harness_methods.setexpan import SetExpanConfig, compute_pattern_weights, compute_similarities
from methods.running import get_pick_scores, make_task


def test_setexpan_weights():
    graph = make_task({"p": "aabc", "q": "de", "r": "fgh"}, {}).graph
    weights = compute_pattern_weights(graph, SetExpanConfig()).toarray()
    assert weights.shape == (2, 8)
    assert weights[0, :4] == approx(np.array([log(3), log(2), log(2), 0]) * log(8 / 4))


@given(
    arrays(float, (4, 6), elements=st.sampled_from([0.0, 0.5, 2.0])),
    arrays(bool, 6),
    arrays(float, (4, 3), elements=st.sampled_from([0.0, 1.0])),
)
def test_setexpan_similarity_is_the_weighted_jaccard(weights, members, subsets):
    def jaccard(kept, first, second):
        pair = weights[kept > 0][:, [first, second]]
        return pair.min(axis=1).sum() / (pair.max(axis=1).sum() or 1)

    expected = [[sum(jaccard(kept, e, m) for m in np.flatnonzero(members)) for e in range(6)] for kept in subsets.T]
    assert compute_similarities(csr_array(weights), members, subsets) == approx(np.array(expected))


def test_setexpan_scores_are_mean_reciprocal_ranks():
    task = make_task({"p": "abc", "q": "acd", "r": "efg"}, {"only": "a"})
    assert get_pick_scores("setexpan", task, keep_probability=1) == approx({"c": 1, "b": 1 / 2, "d": 1 / 3})
    assert list(get_pick_scores("setexpan", task, keep_probability=1, min_mean_rank=0.5)) == ["c", "b"]
