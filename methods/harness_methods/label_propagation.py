"""Label propagation: propagate the members' labels over the graph, and promote the entities of lowest entropy."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge

from harness_datasets.graph import Graph
from harness_datasets.task import Task
from harness_methods.contract import Expansion, Method, Range, Runtime
from harness_methods.cooccurrence import (
    CooccurrenceCounts,
    compute_entropy,
    make_time_estimator,
    normalise_columns,
    round_scores,
    sum_rows,
)
from harness_methods.lexicon import INELIGIBLE, Lexicon

KNN_TOLERANCE = 0.01
MAX_KNN_SWEEPS = 2000
TIE_BREAK_WEIGHT = 1e-12
"""The weight of an entity's mass, which orders those of equal entropy: with one category, all of them."""

Propagator = Callable[[np.ndarray], np.ndarray]
"""Maps the member mask to each category's mass on each entity. Both are (categories, entities)."""


@dataclass(frozen=True)
class PropagationConfig:
    kernel: Literal["walk", "knn"] = "walk"
    """`walk` steps from entity to pattern to entity. `knn` links entities with near count rows, in quadratic time."""
    sweeps: Annotated[int, Ge(1)] = 30
    """Steps of the walk."""
    neighbours: Annotated[int, Ge(1)] = 7
    """The k of `knn`, the entity itself included."""


def make_walk_propagator(graph: Graph, config: PropagationConfig) -> Propagator:
    """Return a function that iterates Y ← Dₑ⁻¹ A Dₚ⁻¹ Aᵀ Y, with the members' rows reset after each sweep."""
    cooccurrence = CooccurrenceCounts(graph)

    def propagate(members: np.ndarray) -> np.ndarray:
        labelled = np.flatnonzero(members.any(axis=0))
        mass = members.T.astype(np.float64, order="C")
        labels = mass[labelled]
        for _ in range(config.sweeps):
            mass[labelled] = labels
            on_patterns = sum_rows(cooccurrence.by_pattern, mass, cooccurrence.pattern_degrees)
            mass = sum_rows(cooccurrence.by_entity, on_patterns, cooccurrence.entity_degrees)
        mass[labelled] = 0
        # Each category gets the same total, or the one with the best-connected members would take every entity.
        return normalise_columns(mass).T

    return propagate


def make_knn_propagator(graph: Graph, config: PropagationConfig) -> Propagator:
    """Return the iteration of scikit-learn's LabelPropagation, with the neighbour search done only once."""
    from sklearn.neighbors import kneighbors_graph

    adjacency = kneighbors_graph(graph.counts, min(config.neighbours, len(graph.entities)), include_self=True)

    def propagate(members: np.ndarray) -> np.ndarray:
        labelled = members.any(axis=0)
        mass = members.astype(np.float64)
        for _ in range(MAX_KNN_SWEEPS):
            previous, mass = mass, np.where(labelled, members, normalise_columns((adjacency @ mass.T).T))
            if np.abs(mass - previous).sum() < KNN_TOLERANCE:
                break
        return mass

    return propagate


def expand(task: Task, config: PropagationConfig, runtime: Runtime) -> Iterator[Expansion]:
    make_propagator = make_walk_propagator if config.kernel == "walk" else make_knn_propagator
    propagate = make_propagator(task.graph, config)
    lexicon = Lexicon(task)
    for _ in range(task.iterations):
        mass = propagate(lexicon.members)
        assigned = (mass > 0) & (mass == mass.max(axis=0))
        lexicon.promote(np.where(assigned, TIE_BREAK_WEIGHT * mass - round_scores(compute_entropy(mass)), INELIGIBLE))
        yield lexicon.picks


LABEL_PROPAGATION = Method(
    name="label-propagation",
    summary="Labels spread over the graph; the least mixed entities are promoted",
    expand=expand,
    config=PropagationConfig(),
    search_space={"sweeps": Range(1, 50, log=True)},
    deterministic=True,
    estimate_seconds=make_time_estimator(4e-8),
    citation="Zhu and Ghahramani (2002), Learning from Labeled and Unlabeled Data with Label Propagation, "
    "Carnegie Mellon University",
)

METHODS = [LABEL_PROPAGATION]
