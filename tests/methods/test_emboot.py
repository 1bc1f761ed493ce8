from itertools import permutations

import numpy as np
import pytest
import torch
from pytest import approx
from torch.nn.functional import logsigmoid

from harness_datasets.catalog import load_dataset
from harness_datasets.task import Task
from harness_methods.emboot import EMBOOT
from harness_methods.emboot.embeddings import Embeddings, PoolObjective
from methods.running import make_task, run_method

GRAPH = make_task({"p": "aab", "q": "bc", "r": "cde", "s": "e"}, {}).graph


def test_an_epoch_visits_every_occurrence_once():
    entities, patterns = Embeddings(GRAPH, 3, np.random.default_rng(0)).sample_occurrences(9)
    seen = np.zeros(GRAPH.counts.shape)
    np.add.at(seen, (entities, patterns), 1)
    assert (seen == GRAPH.counts.toarray()).all()


def test_a_negative_never_occurs_with_its_entity():
    contexts = (
        Embeddings(GRAPH, 3, np.random.default_rng(0)).sample_contexts(np.int32([1, 4]), np.int32([0, 3]), 99) - 5
    )
    assert contexts[:, 0].tolist() == [0, 3]
    assert [set(row[1:]) for row in contexts] == [{2, 3, 4}, {0, 1, 4}]  # 4 is the dummy


@pytest.mark.parametrize(("width", "negatives", "pooled"), [(3, 4, 2), (15, 40, 45), (20, 70, 7)])
def test_step_matches_autograd_gradient_ascent(width, negatives, pooled):
    embeddings = Embeddings(load_dataset("synthetic:entities=150").graph, width, np.random.default_rng(0))
    entities, patterns = embeddings.sample_occurrences(50)
    contexts = embeddings.sample_contexts(entities, patterns, negatives)
    first, second, third = np.arange(3 * pooled).reshape(3, -1)
    pools = [np.r_[first, 150 + first], np.r_[second, 150 + second[1:]], third[:1]]

    vectors = torch.tensor(embeddings.vectors, dtype=torch.float64, requires_grad=True)
    products = (vectors[entities][:, None] * vectors[contexts]).sum(-1)
    skip_gram = (logsigmoid(products[:, 0]) + logsigmoid(-products[:, 1:]).sum(1)).mean()
    category = {int(node): index for index, pool in enumerate(pools) for node in pool}
    pairs = [(x, y, category[x] == category[y]) for x, y in permutations(category, 2) if not (x >= 150 and y < 150)]
    left, right, same = torch.tensor(pairs).T
    gram = (vectors[left] * vectors[right]).sum(1)
    (skip_gram + logsigmoid(gram[same == 1]).mean() + logsigmoid(-gram[same == 0]).mean()).backward()

    embeddings.take_step(entities, contexts, 0.5, PoolObjective(pools, 150))
    assert embeddings.vectors == approx((vectors + 0.5 * vectors.grad).detach().numpy(), abs=2e-6)


@pytest.mark.parametrize("entities", [20, 60, 150])
def test_the_standard_rate_does_not_diverge_on_a_tiny_graph(entities):
    dataset = load_dataset(f"synthetic:entities={entities}")
    assert run_method(
        "emboot", Task(dataset.graph, dataset.seed_entities, iterations=10, picks_per_iteration=2), **EMBOOT.standard
    )
