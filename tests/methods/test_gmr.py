from math import log, log2

import numpy as np
from pytest import approx

from harness_datasets.catalog import load_dataset
from harness_datasets.task import Task
from harness_methods.cooccurrence import CooccurrenceCounts
from harness_methods.gmr import compute_purity, reinforce_scores
from methods.running import get_pick_scores, make_task, run_method


def test_gmr_feeds_soft_counts_back():
    # Round 1 gives sw(a) = 1, sw(b) = 1/2 and SW = 2, so b counts for 1/4 in both its patterns in round 2.
    task = make_task({"p": "ab", "q": "bc"}, {"only": "a"})
    soft = 0.5 / 2
    assert get_pick_scores("gmr", task, inner_iterations=2) == approx({"b": (log2(2 + soft) + log2(1 + soft)) / 2})


def test_one_round_of_gmr_is_basilisk():
    dataset = load_dataset("synthetic:entities=300")
    task = Task(dataset.graph, dataset.seed_entities, iterations=4)
    assert run_method("gmr", task, inner_iterations=1) == run_method("basilisk", task)


def test_purity_is_one_minus_normalised_entropy():
    mixed = 1 + (0.75 * log(0.75) + 0.25 * log(0.25)) / log(2)
    assert compute_purity(np.array([[2.0, 1, 0, 3], [0, 1, 0, 1]])) == approx([1, 0, 1, mixed])


def test_gmr_m_ignores_an_evenly_mixed_pattern():
    task = make_task({"mixed": "axc", "pure": "ad"}, {"first": "a", "second": "x"})
    assert set(get_pick_scores("gmr", task)) == {"c", "d"}
    assert set(get_pick_scores("gmr-m", task)) == {"d"}


def test_soft_counts_raise_score_of_single_member_pattern():
    """The paper's case for soft counts. RlogF gives both one-member patterns 0, whatever else they extract."""
    patterns = {"bad": "awxyz", "good": "acdef", "known": "abcd", "known too": "abef", "other": "wxyzuv"}
    task = make_task(patterns, {"only": "ab"})
    cooccurrence = CooccurrenceCounts(task.graph)
    first, fifth = (
        cooccurrence.compute_rlogf(reinforce_scores(cooccurrence, task.seed_mask(), None, rounds)[0])[0]
        for rounds in (1, 5)
    )
    assert first[:2].tolist() == [0, 0]
    assert fifth[1] > 2 * fifth[0] > 0
