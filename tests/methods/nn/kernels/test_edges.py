import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import scatter, softmax

from harness_methods.nn.kernels import edges as edges_module
from harness_methods.nn.kernels.edges import Edges
from methods import reference_implementations as reference

PAIRS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7)), min_size=1, max_size=40)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["compiled", "bags"])
@given(PAIRS, st.integers(1, 6))
def test_edge_operations_match_gather_and_scatter(dtype, pairs, max_bag_size):
    """The GPU's chunked bag sums run on the CPU. Some nodes have no edge, and some edges are repeated."""
    edges = Edges(*torch.tensor(pairs).T, shape=(6, 8))
    for direction in (edges, edges.reversed):
        direction._chunks = edges_module._split_bags(direction.pointers, max_bag_size)
    assert edges._chunks[0].diff().max() <= max_bag_size
    leaves = targets, sources = [
        rows.to(dtype).requires_grad_() for rows in reference.make_random_tensors((6, 3), (8, 3))
    ]
    heads, tails = edges.targets.long(), edges.sources.long()

    scores = edges.dot(targets, sources)
    actual = edges.aggregate(edges.softmax(scores), sources) + edges.sum_per_target(scores)[:, None]
    scores = (targets[heads] * sources[tails]).sum(1)
    expected = scatter(softmax(scores, heads)[:, None] * sources[tails] + scores[:, None], heads, dim_size=6)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(value.sin().sum(), leaves) for value in (actual, expected)), rtol=1e-4, atol=1e-4
    )
