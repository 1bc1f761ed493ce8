"""From a graph and labelled names to a dataset: gold labels, usable categories and seed entities."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from harness_datasets.dataset import Dataset, Gold
from harness_datasets.graph import Graph
from harness_datasets.sources.seed_entities import SEEDS_PER_CATEGORY, rank_unambiguous_members
from harness_datasets.support.errors import InputError
from harness_datasets.text.builder import GraphBuildResult


def build_labelled_benchmark(
    built: GraphBuildResult, labels: Mapping[str, Collection[str]], seed_counts: Mapping[str, int]
) -> Dataset:
    """Return a dataset whose seed entities are the unambiguous members with the highest `seed_counts`.

    A category needs as many entities to find as it has seed entities. A smaller one keeps its gold labels, so that a
    user's seed list can still name it.
    """
    graph, notes = built.graph, list(built.notes)
    gold = _build_gold(graph, labels)
    counts = np.array([seed_counts.get(entity, 0) for entity in graph.entities])
    ranked = {
        name: [e for e in members if counts[e]] for name, members in rank_unambiguous_members(gold, counts).items()
    }
    max_seed_counts = {name: min(len(ranked[name]), len(members) // 2) for name, members in gold.members.items()}
    # In a tiny corpus, the seed lists shrink until two categories can be used.
    seed_count = min([SEEDS_PER_CATEGORY, *sorted(filter(None, max_seed_counts.values()))[-2:]])
    seed_entities = {
        name: tuple(ranked[name][:seed_count]) for name in max_seed_counts if max_seed_counts[name] >= seed_count
    }
    if not seed_entities:
        raise InputError("No category has two labelled entities that share a pattern with another entity.")
    if seed_count < SEEDS_PER_CATEGORY:
        notes.append(f"The categories are small, so each seed list is cut to {seed_count}.")
    if small_categories := [
        f"{name} ({len(gold.members[name])})" for name in max_seed_counts if name not in seed_entities
    ]:
        notes.append(f"Left out, with too few entities to use: {', '.join(small_categories)}.")
    return Dataset("", graph, seed_entities, gold, notes=tuple(notes))


def check_fraction(fraction: float) -> None:
    if not 0 < fraction <= 1:
        raise InputError(f"fraction must be above 0 and at most 1, not {fraction}.")


def draw_sample_mask(size: int, fraction: float) -> np.ndarray:
    """Return a mask that keeps `fraction` of `size` items. Masks of smaller fractions are subsets of larger ones."""
    check_fraction(fraction)
    return np.random.RandomState(0).permutation(size) < round(fraction * size)  # RandomState's stream never changes.


def subsample_counts(dataset: Dataset, fraction: float) -> Dataset:
    """Return `dataset` with each entity-pattern occurrence kept with probability `fraction`."""
    check_fraction(fraction)
    if fraction == 1:
        return dataset
    full_graph, edges = dataset.graph, dataset.graph.counts.tocoo()
    counts = np.random.RandomState(0).binomial(edges.data, fraction)
    graph = Graph.from_edges(
        (full_graph.entities[edges.row[edge]], full_graph.patterns[edges.col[edge]], counts[edge])
        for edge in np.flatnonzero(counts)
    )
    gold = _build_gold(
        graph, {name: [full_graph.entities[e] for e in members] for name, members in dataset.gold.members.items()}
    )
    seed_entities = {
        name: tuple(
            graph.entity_index[full_graph.entities[e]] for e in seeds if full_graph.entities[e] in graph.entity_index
        )
        for name, seeds in dataset.seed_entities.items()
    }
    if empty_categories := [name for name, seeds in seed_entities.items() if not seeds]:
        raise InputError(
            f"At fraction={fraction}, no seed entity of {', '.join(empty_categories)} is left. Use a larger one."
        )
    note = f"Sampling removed {len(full_graph.entities) - len(graph.entities):,} entities."
    return replace(dataset, graph=graph, seed_entities=seed_entities, gold=gold, notes=(*dataset.notes, note))


def _build_gold(graph: Graph, labels: Mapping[str, Collection[str]]) -> Gold:
    index = graph.entity_index
    return Gold({name: frozenset(index[e] for e in labels[name] if e in index) for name in sorted(labels)})
