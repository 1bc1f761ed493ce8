from dataclasses import replace

import numpy as np
import pytest

from harness_datasets.catalog import load_dataset
from harness_datasets.dataset import Dataset, Gold
from harness_datasets.features.vectors import load_features
from harness_datasets.graph import Graph
from harness_datasets.task import Task
from harness_methods.contract import Runtime, SkippedError
from harness_methods.nn.config import get_external_labels
from harness_methods.nn.training_step import compute_rate_factor
from harness_methods.registry import get_built_in_methods

EXTERNAL = "synthetic:entities=400"


def test_target_entities_get_no_external_label_in_any_letter_case():
    graph = Graph.from_edges((entity, "@ENTITY said", 1) for entity in ("Ann", "Bonn", "OSLO", "Rex", "Zed"))
    gold = Gold({"person": frozenset({0, 1}), "city": frozenset({1, 2})})
    target = Graph.from_edges([("Oslo", "in @ENTITY", 1)])
    assert get_external_labels(Dataset("other", graph, {}, gold), target).tolist() == [1, 0, -1, -1, -1]


def test_rate_factor_warms_up_and_decays_to_floor():
    factors = [compute_rate_factor(step, 20, warm_up=0.1, floor=0.1) for step in (0, 1, 2, 11, 19)]
    assert factors == pytest.approx([0, 0.5, 1, 0.5, 0.1])


@pytest.fixture
def glove_task(task, tmp_path, monkeypatch):
    """The small task, with vectors from a file that also covers the external corpus."""
    graphs = task.graph, load_dataset(EXTERNAL).graph
    words = sorted(
        {word.lower() for graph in graphs for node in graph.entities + graph.patterns for word in node.split()}
    )
    vectors = np.random.default_rng(0).standard_normal((len(words), 50)).round(3)
    path = tmp_path / "glove.txt"
    path.write_text("".join(f"{word} {' '.join(map(str, row))}\n" for word, row in zip(words, vectors, strict=True)))
    monkeypatch.setenv("HARNESS_GLOVE", str(path))
    return replace(task, features=load_features(task.graph, "glove"))


@pytest.mark.parametrize("name", ["gbn", "bootstrapgan-ext"])
def test_pretraining_is_deterministic_and_initialises_the_encoder(name, glove_task):
    method = get_built_in_methods()[name]
    config = replace(method.config, **{**method.quick, "external": (EXTERNAL,), "layers": 1})

    def compute_weights(**changes):
        return method.prepare(glove_task, replace(config, **changes)).compute()

    def compute_picks(prepared):
        return list(method.expand(glove_task, config, Runtime(np.random.default_rng(0), "cpu", prepared)))[-1]

    stages = (
        compute_weights(self_supervised_epochs=0, supervised_epochs=0),
        compute_weights(supervised_epochs=0),
        compute_weights(),
    )
    assert len({stage["entity_updates.0.value"].tobytes() for stage in stages}) == 3
    assert compute_picks(stages[0]) != compute_picks(stages[2])
    assert compute_picks(compute_weights()) == compute_picks(stages[2])


@pytest.mark.parametrize("name", ["gbn", "bootstrapgan-ext"])
def test_pretraining_is_skipped_with_corpus_features(name):
    data, method = load_dataset(EXTERNAL), get_built_in_methods()[name]
    with pytest.raises(SkippedError, match="--features glove"):
        method.prepare(Task(data.graph, data.seed_entities, load_features(data.graph, "corpus")), method.config)
