"""Probe's classifier, on vectors with a known expected result."""

import numpy as np
import pytest
from pytest import approx
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge as SklearnRidge

from harness.registry.configs import resolve_config
from harness_datasets.catalog import load_dataset
from harness_datasets.features.lm_features import ViewConfig
from harness_datasets.graph import Graph
from harness_datasets.support.errors import InputError
from harness_datasets.task import Task
from harness_methods.contract import Runtime, SkippedError
from harness_methods.probe import (
    PROBE,
    ProbeConfig,
    Ridge,
    build_entity_arrays,
    compute_confidence,
    smooth_scores,
    subsample_evenly,
)
from methods.running import compute_precision, make_task, run_method


def test_ridge_matches_primal_leave_one_out_fit():
    graph = make_task({"p": "aabc", "q": "cde", "r": "ef"}, {}).graph
    vectors = np.random.default_rng(0).standard_normal((6, 3))
    tf_idf = np.log1p(graph.counts.toarray()) * np.log([2, 2, 3])
    joined = np.hstack([vectors, np.sqrt(2) * tf_idf / np.linalg.norm(tf_idf, axis=1, keepdims=True)])
    joined /= np.sqrt((joined**2).sum(axis=1).mean())
    examples, targets, weights = np.array([0, 2, 3]), np.array([[1.0, 0, 1], [0, 1, 0]]), np.array([3.0, 1, 0.5])

    def predict_left_out(entity):
        others = examples != entity
        model = SklearnRidge(0.5, fit_intercept=False).fit(joined[examples[others]], targets.T[others], weights[others])
        return model.predict(joined[[entity]])[0]

    prepared = build_entity_arrays(graph, vectors) | {"vectors": vectors}
    ridge = Ridge.from_prepared(graph, prepared, ProbeConfig(pattern_weight=2, head_weight=0))
    expected = np.array([predict_left_out(entity) for entity in range(6)]).T
    assert ridge.fit_predict(examples, targets, weights) == approx(expected, abs=1e-5)


def test_confidence_decreases_with_other_category_score():
    probabilities = compute_confidence(np.array([[1.0, 1.0, 0.0], [-0.2, 0.5, 0.0], [-0.1, 0.1, 0.0]]))
    assert probabilities[0] == approx(1 / (1 + np.exp([-4.0, -3.2, 2.4])))


def test_names_with_same_head_word_share_index():
    names = ["Bank of Peru", "National Bank", "Peru", "北京大学", "清华大学"]
    heads = build_entity_arrays(Graph.from_edges((name, "p", 1) for name in names), np.eye(5))["heads"]
    assert heads.tolist() == [0, 0, 1, 2, 2]


def test_smoothing_moves_a_score_towards_its_neighbours():
    vectors = np.repeat(np.eye(2), 11, axis=0)
    scores, empty_mask = np.r_[0.0, np.ones(10), np.zeros(11)], np.zeros(22, dtype=bool)
    result = smooth_scores(scores, empty_mask, empty_mask, Ridge(vectors, csr_array((22, 1)), 1), 0.5)
    # The fixed point of t₀ = t₁ / 2 and t₁ = 1/2 + (t₀ + 9 t₁) / 20.
    assert result == approx(np.r_[10 / 21, np.full(10, 20 / 21), np.zeros(11)], abs=1e-3)


def test_default_views_match_probe_config():
    assert ViewConfig() == tuple(getattr(ProbeConfig(), name) for name in ViewConfig._fields)


def test_vectors_option_lists_word_vector_input():
    assert PROBE.inputs_of(ProbeConfig(vectors="glove")) == ("word vectors",)


def test_subsample_evenly():
    mask = np.array([0, 1, 1, 1, 0, 1, 1], dtype=bool)
    assert np.flatnonzero(subsample_evenly(mask, 3)).tolist() == [1, 3, 6]
    assert (subsample_evenly(mask, 9) == mask).all()
    assert not subsample_evenly(mask, 0).any()


def expand_clusters(centres, seed_entities, config, **options):
    """Return the picks among 20 entities around each of `centres`, on an uninformative graph."""
    vectors = np.repeat(centres, 20, axis=0) + 0.05 * np.random.default_rng(0).standard_normal((20 * len(centres), 4))
    graph = Graph.from_edges((f"{number:03}", "p", 1) for number in range(len(vectors)))
    runtime = Runtime(np.random.default_rng(0), prepared=build_entity_arrays(graph, vectors))
    *_, picks = PROBE.expand(Task(graph, seed_entities, **options), config, runtime)
    return picks


def test_a_category_stops_when_it_is_exhausted():
    seed_entities = {"x": (0, 1), "y": (20, 21), "z": (40, 41)}
    picks = expand_clusters(np.eye(4), seed_entities, ProbeConfig(min_confidence=0.5))
    assert sorted((pick.entity, pick.category) for pick in picks) == [(e, e // 20) for e in range(60) if e % 20 > 1]
    assert len(expand_clusters(np.eye(4), seed_entities, ProbeConfig(exclusive=True))) == 74
    assert len(expand_clusters(np.eye(4), seed_entities, ProbeConfig())) == 3 * 74


def test_rejected_entities_lower_similar_entities():
    centres = np.array([[1, 0, 0, 0], [0.7, 0.7, 0, 0], [0.6, 0, 0.8, 0], [0, 0, 0, 1]])

    def get_second_cluster(rejected):
        picks = expand_clusters(centres, {"x": (0, 1)}, ProbeConfig(rounds=()), iterations=3, rejected=rejected)
        return np.bincount([pick.entity // 20 for pick in picks])[1:].argmax() + 1

    assert (get_second_cluster(()), get_second_cluster((20, 21, 22))) == (1, 2)


@pytest.mark.parametrize("categories", [1, 2, 4])
def test_vectors_option_replaces_language_models(categories):
    dataset = load_dataset("synthetic:entities=600")
    task = Task(dataset.graph, dict(list(dataset.seed_entities.items())[:categories]), iterations=3)
    assert compute_precision(dataset, run_method("probe", task, vectors="corpus")) > 80  # chance: 25


def test_missing_model_skips_with_hint():
    with pytest.raises(SkippedError, match=r"probe\.model=DIRECTORY"):
        PROBE.prepare(make_task({"p": "ab"}, {"x": "a"}), ProbeConfig(model="nobody/nothing"))


@pytest.mark.parametrize(
    "changes", [{"prompt": "@ENTITY is"}, {"rounds": (0,)}, {"context_weight": 0, "name_weight": 0}, {"penalty": 0}]
)
def test_invalid_config_is_rejected(changes):
    with pytest.raises(InputError, match=next(iter(changes))):
        resolve_config(PROBE, overrides=changes)
