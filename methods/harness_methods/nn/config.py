"""Config fields shared by the graph networks, and their pre-training corpora. This module does not import torch."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from harness_datasets.dataset import Dataset
from harness_datasets.graph import Graph
from harness_datasets.support.cache import Arrays
from harness_datasets.support.hashes import compute_digest
from harness_datasets.task import Features, Task
from harness_methods.contract import Input, Preparation, SkippedError, require_features

SUBSTITUTE_CORPORA = ("wikigold", "gum", "wnut17", "anem")


@dataclass(frozen=True)
class NetworkConfig:
    width: Annotated[int, Ge(2)] = 50
    layers: Annotated[int, Ge(1)] = 3
    dropout: Annotated[float, Ge(0), Le(0.9)] = 0.1
    weight_decay: Annotated[float, Ge(0)] = 1e-3
    """The optimiser's L2 penalty."""
    min_match: Annotated[int, Ge(0)] = 1
    """Distinct members of a category that must share a pattern with a candidate. At 0 every entity is one."""


@dataclass(frozen=True)
class PretrainedConfig(NetworkConfig):
    """Config of a network that uses the contrastive loss L_con and may be pre-trained on other corpora."""

    contrastive_weight: Annotated[float, Ge(0)] = 0.1
    contrastive_pairs: Annotated[int, Ge(1)] = 2_000_000
    """The maximum number of positive pairs of each kind; more are subsampled. CoNLL and OntoNotes have fewer."""
    external: tuple[str, ...] = ()
    """Datasets, by name or path, to pre-train the encoder on."""
    self_supervised_epochs: Annotated[int, Ge(0)] = 100
    supervised_epochs: Annotated[int, Ge(0)] = 200


STANDARD_PAIRS = 50_000
QUICK_PRETRAINING = {"contrastive_pairs": 10_000, "self_supervised_epochs": 5, "supervised_epochs": 20}


def get_inputs(config: PretrainedConfig) -> tuple[Input, ...]:
    return (Input.VECTORS, Input.EXTERNAL) if config.external else (Input.VECTORS,)


def estimate_layer_seconds(task: Task, config: NetworkConfig, extra_edges: int = 0) -> float:
    """Return the CPU seconds of one encoder layer's forward and backward pass.

    The constants are fitted to one core of an AMD EPYC (Zen 5). `extra_edges` is per entity.
    """
    entity_count, pattern_count = task.graph.counts.shape
    block_count = math.ceil(config.width / 64)
    edge_count = task.graph.counts.nnz + extra_edges * entity_count
    return 8e-4 + block_count * ((1.5e-7 + 6e-9 * config.width) * (entity_count + pattern_count) + 7e-8 * edge_count)


def estimate_decoding_seconds(task: Task) -> float:
    """Return the CPU seconds of one greedy rollout step, including its share of the loss."""
    return 2e-4 + 8e-9 * len(task.categories) * len(task.graph.entities)


def estimate_contrastive_seconds(task: Task, config: PretrainedConfig) -> float:
    """Return the CPU seconds of L_con and its gradient, assuming ten pairs of neighbouring entities per edge."""
    edge_count = task.graph.counts.nnz
    return 1.5e-7 * (min(config.contrastive_pairs, 10 * edge_count) + min(config.contrastive_pairs, edge_count))


@dataclass(frozen=True)
class ExternalCorpus:
    graph: Graph
    features: Features
    labels: np.ndarray
    """(entities,): a class index, or −1 for an entity that the supervised stage must ignore."""


def get_external_labels(dataset: Dataset, target: Graph) -> np.ndarray:
    """Return the first gold label of each entity of `dataset`.

    An entity that is also in `target`, in any letter case, gets −1, because its label would leak.
    """
    labels = np.full(len(dataset.graph.entities), -1)
    for label, category in reversed(list(enumerate(sorted(dataset.gold.members)))):
        labels[list(dataset.gold.members[category])] = label
    in_target = {entity.casefold() for entity in target.entities}
    labels[[entity.casefold() in in_target for entity in dataset.graph.entities]] = -1
    return labels


def prepare_encoder(
    task: Task, config: PretrainedConfig, train: Callable[[list[ExternalCorpus]], Arrays]
) -> Preparation | None:
    """Return a preparation that calls `train` on the corpora in `config.external`, or None if there are none."""
    from harness_datasets.catalog import load_dataset
    from harness_datasets.features.vectors import load_features

    if not config.external:
        return None
    features = require_features(task)
    if features.source is None:
        raise SkippedError(
            f"external pre-training needs vectors that mean the same in every corpus, which {features.name} "
            "features do not; pass --features glove"
        )
    corpora = [
        ExternalCorpus(data.graph, load_features(data.graph, features.source), get_external_labels(data, task.graph))
        for data in map(load_dataset, config.external)
    ]
    input_digest = compute_digest(
        *(compute_digest(corpus.graph.digest, corpus.features.digest, corpus.labels) for corpus in corpora)
    )
    return Preparation(input_digest, lambda: train(corpora), on_worker=True)
