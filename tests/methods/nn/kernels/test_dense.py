import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from harness_methods.nn.kernels.cpu.dense import (
    Affine,
    Dropout,
    get_padded_rows,
    normalise_rows,
    pad_for_kernels,
    permute_rows,
)
from methods import reference_implementations as reference


@given(st.integers(1, 90), st.sampled_from([1, 16, 50, 64, 131]), st.sampled_from([1, 50, 64, 70]), st.booleans())
def test_affine_kernel_matches_torch_linear(rows, inputs, outputs, has_bias):
    tensors = (
        values.requires_grad_() for values in reference.make_random_tensors((rows, inputs), (outputs, inputs), outputs)
    )
    reference.assert_kernel_matches_equation(
        lambda x, weight, bias: Affine(weight, bias if has_bias else None)(x), *tensors
    )


@pytest.mark.parametrize("width", [3, 70])
def test_normalisation_and_permutation_kernels_match_equations(width):
    rows = reference.make_random_tensors((4, width))[0].requires_grad_()
    reference.assert_kernel_matches_equation(
        lambda rows: permute_rows(normalise_rows(rows), torch.tensor([2, 0, 3, 1])), rows
    )
    assert normalise_rows(torch.tensor([[0.0, 0], [3, 4]])).flatten().tolist() == pytest.approx([0, 0, 0.6, 0.8])


def test_padding_is_zero_and_not_copied_twice():
    table = pad_for_kernels(torch.ones(3, 100)[:, :50])
    assert table.shape == (3, 50)
    assert get_padded_rows(table).sum() == 150
    assert get_padded_rows(table).ctypes.data == table.data_ptr()
    assert table.data_ptr() % 64 == 0


def test_dropout_preserves_mean_and_drops_independently():
    first, second = (Dropout(0.1, key)(torch.ones(4001, 50)) for key in (0x1234_5678, 0x9ABC_DEF0))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9])
    first, second = (first == 0).float(), (second == 0).float()
    assert first.mean(0).tolist() == pytest.approx([0.1] * 50, abs=0.02)
    both = first * second, first[1:] * first[:-1], first[:, 1:] * first[:, :-1]
    assert [pair.mean() for pair in both] == pytest.approx([0.01] * 3, abs=0.001)
