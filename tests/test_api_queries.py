"""Tests `harness.queries()`."""

import pytest

import harness
from data.corpora import NAMES, TAGGED


@pytest.fixture
def dataset(write):
    return write("corpus.conll", TAGGED)


def test_given_queries_are_numbered_within_each_category(dataset):
    queries = {"CITY": [["Bern", "Cairo"], ["paris", "Rome"]], "FRUIT": [["figs", "kiwis", "limes"]]}
    assert harness.queries(dataset, queries).fillna("").to_dict("list") == {
        "category": ["CITY", "CITY", "FRUIT"],
        "query": [1, 2, 1],
        "seed1": ["Bern", "Paris", "figs"],
        "seed2": ["Cairo", "Rome", "kiwis"],
        "seed3": ["", "", "limes"],
    }


def test_drawn_queries_hold_members_and_read_back_from_csv(dataset, tmp_path):
    frame = harness.queries(dataset, 3, seed_count=2)
    assert list(frame) == ["category", "query", "seed1", "seed2"] and list(frame["query"]) == [1, 2, 3] * 2
    assert all(len({row.seed1, row.seed2} & set(NAMES[row.category])) == 2 for row in frame.itertuples())
    frame.to_csv(tmp_path / "queries.csv", index=False)
    assert harness.queries(dataset, tmp_path / "queries.csv").equals(frame)


def test_dataset_without_queries_raises_input_error(dataset):
    with pytest.raises(harness.InputError, match="no queries"):
        harness.queries(dataset)
