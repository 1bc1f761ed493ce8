"""LTB's state, rewards, similarities and search, against values worked out by hand."""

from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
from pytest import approx

from harness_datasets.catalog import load_dataset
from harness_datasets.features.vectors import load_features
from harness_datasets.task import Features, Task
from harness_methods.ltb import (
    Feedback,
    LtbConfig,
    Scorer,
    Scores,
    SearchState,
    WeightedGraph,
    compute_rewards,
    run_search,
)
from methods.running import compute_precision, get_pick_scores, make_task, run_method

NEG_INF = -np.inf


def make_state(patterns, accepted, rejected="", quota=2):
    task = make_task(patterns, {"accepted": accepted, "rejected": rejected})
    return SearchState(WeightedGraph(task.graph), *map(np.flatnonzero, task.seed_mask()), quota)


def test_pattern_values():
    state = make_state({"p": "aabcx", "q": "axd", "r": "ab", "s": "de"}, "ab", "x")
    assert state.values == approx([2**0.1 * log(2 + 2**0.1) / 4, NEG_INF, NEG_INF, NEG_INF])


@pytest.mark.parametrize(("simulated", "expected_actions"), [(False, [2, 3]), (True, [1, 2, 3])])
def test_real_step_accepts_quota_and_simulated_step_all_but_worst(simulated, expected_actions):
    state = make_state({"0": "abcde", "1": "cx", "2": "dx", "3": "ex", "4": "bx"}, "a")
    clone = state.copy()
    assert clone.apply(np.array([0]), np.arange(6.0), simulated=simulated).tolist() == [4, 3, 2, 1]
    assert clone.get_best_actions(9).tolist() == expected_actions
    assert state.get_best_actions(9).tolist() == [0]


def test_rewards_are_discounted_means_damped_by_their_count():
    first, second, third = compute_rewards([np.array([0.2, 0.4]), np.array([1.0]), np.array([])], 0.5)
    assert (first, second, third) == approx((1.1 / 2.5 / (1 + exp(-1.75)), 1 / (1 + exp(-1)), 0))


def test_feedback_keeps_each_patterns_first_value():
    feedback = Feedback(4)
    feedback.record(np.array([0, 1]), np.array([0.2, 0.4]))
    assert feedback.adaptation == approx([0.1, 2, 1, 1])
    feedback.record(np.array([0, 2]), np.array([0.8, 0.6]))
    assert feedback.adaptation == approx([0.5, 1, 1.5, 1])


def test_pattern_mover_similarity():
    # The core's profile is p and q, weighted 1/2 : 1/3. r is at cosine 0.6 from p, and under the floor from q.
    graph = make_task({"p": "ab", "q": "abc", "r": "ad"}, {}).graph
    features = Features("", np.eye(4), np.array([[1, 0, 0], [0, 1, 0], [0.6, 0.1, np.sqrt(0.63)]]), "")
    config = LtbConfig(similarity="mover")
    scores = Scorer(WeightedGraph(graph), features, config).compute_scores(np.array([0, 1]), np.ones(3))
    assert scores.patterns == approx([0.6, 0.4, 0.36])
    assert scores.entities == approx([1, 1, 0.4, 0.36])
    narrow = Scorer(WeightedGraph(graph), features, replace(config, profile_size=1))
    assert narrow.compute_scores(np.array([0, 1]), np.array([1, 1, 2])).entities == approx([0.6, 1, 0, 0.6])


def test_deeper_search_prefers_higher_future_reward():
    # c is a little better than b, but only b opens the way to the excellent d and e.
    patterns = {"0": "ab", "1": "ac", "2": "bde", "3": "cfg"}
    scores = Scores(np.array([1, 0.5, 0.6, 1, 1, 0, 0]), np.zeros(4))
    for depth, expected_action in ((1, 1), (2, 0)):
        config = LtbConfig(simulations=50, depth=depth)
        root = run_search(make_state(patterns, "a"), scores, config)
        assert root.visits.sum() == 50
        assert root.actions[root.values.argmax()] == expected_action


def test_picks_are_ranked_by_mean_cosine_with_the_core():
    features = Features("", np.array([[1.0, 0], [0, 1], [-1, 0], [3, 4]]), np.ones((1, 2)), "")
    task = make_task({"p": "abcd"}, {"only": "ab"}, features=features)
    assert list(get_pick_scores("ltb", task, simulations=5).items()) == [("d", approx(0.7)), ("c", approx(-0.5))]


@pytest.mark.parametrize("changes", [{}, {"similarity": "mover"}, {"simulations": 0}])
def test_planted_categories_are_found(changes):
    dataset = load_dataset("synthetic:entities=600")
    task = Task(dataset.graph, dataset.seed_entities, load_features(dataset.graph, "corpus"), iterations=2)
    assert (
        compute_precision(dataset, run_method("ltb", task, **{"simulations": 60, "actions": 20} | changes)) > 60
    )  # chance: 25
