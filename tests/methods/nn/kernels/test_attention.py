import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness_methods.nn.encoder import attend
from harness_methods.nn.kernels.cpu.dense import Affine, AttentionWeights, Dropout
from harness_methods.nn.kernels.edges import Edges
from methods import reference_implementations as reference


@given(
    sizes=st.sampled_from([(70, 131), (131, 70), (1, 3)]),
    widths=st.sampled_from([(50, 50), (3, 6), (70, 6), (70, 130)]),
    options=st.sets(st.sampled_from(["biases", "residual", "kinds", "dropout", "constant inputs", "sparse"])),
)
def test_kernel_matches_equation_for_each_projection_folding(sizes, widths, options):
    (inputs, width), generator = widths, torch.Generator().manual_seed(0)
    edge_count = 40 if "sparse" in options else 900  # which leaves some targets without an edge
    endpoints = (torch.randint(size, (edge_count,), generator=generator) for size in (*sizes, 6))
    targets, sources, kinds = endpoints
    edges = Edges(targets, sources, sizes, kinds)
    tables = reference.make_random_tensors(*((size, inputs) for size in sizes))
    weights = reference.make_random_tensors(*[(width, inputs)] * 4, width, width, (6, width), random_seed=2)

    def operator(targets, sources, query, key, value, residual, query_bias, value_bias, kind_keys):
        query, value = (
            Affine(weight, bias if "biases" in options else None)
            for weight, bias in ((query, query_bias), (value, value_bias))
        )
        residual, kind_keys = residual if "residual" in options else None, kind_keys if "kinds" in options else None
        dropout = Dropout(0.3 if "dropout" in options else 0, 5)
        return attend(targets, sources, edges, AttentionWeights(query, key, value, residual, None, kind_keys), dropout)

    reference.assert_kernel_matches_equation(
        operator,
        *(rows.requires_grad_("constant inputs" not in options) for rows in tables),
        *((weight / inputs**0.5).requires_grad_() for weight in weights),
    )


def test_softmax_does_not_overflow_on_large_scores():
    edges, one = Edges(torch.tensor([0, 0, 1, 1]), torch.tensor([0, 1, 0, 1]), (2, 2)), Affine(torch.eye(1))
    messages = attend(
        torch.tensor([[100.0], [-100.0]]),
        torch.tensor([[5.0], [7.0]]),
        edges,
        AttentionWeights(one, torch.eye(1), one),
        Dropout(),
    )
    assert messages.flatten().tolist() == pytest.approx([7, 5])
