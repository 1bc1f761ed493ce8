"""The pools and the classifier of Gupta and Emboot, against values worked out by hand."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
from pytest import approx

from harness_datasets.catalog import load_dataset
from harness_datasets.features.vectors import load_features
from harness_datasets.task import Task
from harness_methods.gupta import (
    CosineStatistics,
    NearDuplicateIndex,
    PatternPools,
    compute_pmi,
    keep_column_maxima,
    summarise_pool_pmi,
)
from methods.running import compute_precision, make_task, run_method


@pytest.mark.parametrize(
    ("exclusive", "second"), [(False, ["to @ENTITY"]), (True, [])], ids=["pools may overlap", "exclusive pools"]
)
def test_pools_take_the_purest_patterns_that_do_not_overlap(exclusive, second):
    patterns = {"in @ENTITY": "ab", "born in @ENTITY": "abc", "join @ENTITY": "abcd", "to @ENTITY": "abcxy", "by": "a"}
    task = make_task(patterns, {"first": "ab", "second": "xy"})
    pools = PatternPools(task.graph, 2, exclusive=exclusive)
    pools.add_patterns(task.seed_mask(), 10)
    named = [[task.graph.patterns[pattern] for pattern in pool] for pool in pools.patterns]
    assert named == [["in @ENTITY", "join @ENTITY", "to @ENTITY"], second]


def test_near_duplicate_edit_distance_is_under_a_fifth_of_length():
    names = ["Jordan", "Jordon", "Japan", "Japon", "Paris"]
    members = np.array([[1, 0, 1, 0, 0], [0, 0, 0, 0, 1]], dtype=bool)
    near, near_other = NearDuplicateIndex(names, 2).get_flags(members)
    assert near.tolist() == [[False, True, False, False, False], [False] * 5]
    assert near_other.tolist() == near[::-1].tolist()


def test_similarity_excludes_self_pairs():
    similarity = CosineStatistics(np.array([[2.0, 0], [0, 1], [3, 4]]), 1)
    assert np.array(similarity.get_statistics(np.array([[True, False, False]])))[:, 0] == approx(
        np.array([[0, 0, 0.6]] * 3)
    )
    mean, low, high = similarity.get_statistics(np.array([[True, False, True]]))
    assert (mean[0], low[0], high[0]) == (approx([0.6, 0.4, 0.6]), approx([0.6, 0, 0.6]), approx([0.6, 0.8, 0.6]))


def test_pmi_features():
    pmi = compute_pmi(make_task({"p": "aab", "q": "b"}, {}).graph)
    assert pmi.toarray() == approx(np.array([[log(4 / 3), log(2 / 3)], [0, log(2)]]))
    highest, mean = summarise_pool_pmi(pmi, [[0, 1], []])
    assert highest == approx(np.array([[log(4 / 3), log(2)], [0, 0]]))
    assert mean == approx(np.array([[log(4 / 3) / 2, log(4 / 3) / 2], [0, 0]]))
    assert keep_column_maxima(np.array([[1, 5], [3, 2]])).tolist() == [[0, 5], [3, 0]]


@pytest.mark.parametrize("categories", [1, 2, 4])
@pytest.mark.parametrize(("name", "changes"), [("gupta", {}), ("emboot", {"pretraining_epochs": 20, "epochs": 5})])
def test_planted_categories_are_found(name, changes, categories):
    dataset = load_dataset("synthetic:entities=600")
    seed_entities = dict(list(dataset.seed_entities.items())[:categories])
    # The generated names are all near-duplicates of each other, which would only mislead.
    graph = replace(dataset.graph, entities=tuple(entity[-4:] for entity in dataset.graph.entities))
    task = Task(graph, seed_entities, load_features(graph, "corpus"), iterations=2)
    assert compute_precision(dataset, run_method(name, task, **changes)) >= 45  # chance: 25
