"""Tests shared by the count-based methods."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy.sparse import csr_array

from harness_datasets.catalog import load_dataset
from harness_datasets.task import Task
from harness_methods import cooccurrence
from methods.running import compute_precision, run_method


@given(arrays(bool, (5, 7)), arrays(float, (7, 9), elements=st.floats(0, 1)))
def test_compiled_sum_rows_matches_scipy(edge_mask, values):
    adjacency, divisors = csr_array(edge_mask.astype(float)), np.arange(1, 6)
    adjacency.indices.flags.writeable = False
    with mock.patch.object(cooccurrence, "MIN_COMPILED_BYTES", 0):
        assert (cooccurrence.sum_rows(adjacency, values, divisors) == adjacency @ values / divisors[:, None]).all()


@pytest.mark.parametrize(
    "name", ["basilisk", "basilisk-multi", "gmr", "gmr-m", "label-propagation", "meta-bootstrapping", "setexpan"]
)
def test_planted_categories_are_found(name):
    dataset = load_dataset("synthetic:entities=600")
    assert (
        compute_precision(dataset, run_method(name, Task(dataset.graph, dataset.seed_entities, iterations=3))) > 60
    )  # chance: 25


@pytest.mark.parametrize(
    ("name", "changes", "expected"),
    [
        ("basilisk-multi", {}, [63.0, 58.0, 56.9]),
        ("gmr", {"exclusive": True}, [62.0, 57.2, 55.8]),
        ("gmr-m", {"inner_iterations": 1}, [74.0, 69.2, 62.6]),
        ("gmr-m", {}, [75.5, 69.5, 63.0]),
    ],
)
def test_conll_agrees_with_an_independent_implementation(real_data, name, changes, expected):
    """To within one pick, because that one lets rounding noise decide ties."""
    dataset = load_dataset("conll")
    picks = run_method(name, Task(dataset.graph, dataset.seed_entities), **changes)
    assert [compute_precision(dataset, picks, k) for k in (5, 10, 20)] == approx(expected, abs=0.3)
