"""A generated graph of any size, with planted categories and the heavy-tailed degrees of a real one."""

import numpy as np

from harness_datasets.dataset import Dataset, Gold
from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.sources.seed_entities import SEEDS_PER_CATEGORY, rank_unambiguous_members
from harness_datasets.support.errors import InputError

PATTERNS_PER_ENTITY = 1.7
DRAWS_PER_ENTITY = 2.9
"""Edges drawn on top of those that give each entity one pattern and each pattern two entities."""
ISOLATED_FRACTION = 0.02
MAX_ENTITIES = 5_000_000


def generate_synthetic(entities: int = 1000, categories: int = 4, noise: float = 0.15, random_seed: int = 0) -> Dataset:
    """Generate a dataset in which the fraction `noise` of edges ignore the categories. Names leak no category."""
    if categories < 1 or not 5 * categories <= entities <= MAX_ENTITIES or not 0 <= noise <= 1 or random_seed < 0:
        raise InputError(
            f"synthetic needs five or more entities per category and at most {MAX_ENTITIES:,} in all, "
            f"noise from 0 to 1, and a random_seed of 0 or more; got {entities=}, {categories=}, {noise=}, "
            f"{random_seed=}."
        )
    rng = np.random.default_rng(random_seed)
    isolated_pair_count = int(entities * ISOLATED_FRACTION / 2)
    connected = entities - 2 * isolated_pair_count
    patterns = round(entities * PATTERNS_PER_ENTITY) - isolated_pair_count

    def draw_neighbors(size: int, partners: np.ndarray) -> np.ndarray:
        """Return one of `size` nodes per partner, by a power law. Node i is in category i mod `categories`."""
        is_noise = rng.random(len(partners)) < noise
        category = np.where(is_noise, rng.integers(categories, size=len(partners)), partners % categories)
        uniform = rng.random(len(partners))
        rank = (uniform * uniform * uniform * (size // categories)).astype(np.int64)
        return rank * categories + category

    each_entity, each_pattern = np.arange(connected), np.repeat(np.arange(patterns), 2)
    drawn = draw_neighbors(connected, rng.integers(categories, size=round(entities * DRAWS_PER_ENTITY)))
    isolated = np.arange(2 * isolated_pair_count)  # Each isolated component is two entities that share one pattern.
    rows = np.concatenate([each_entity, drawn, draw_neighbors(connected, each_pattern), connected + isolated])
    columns = np.concatenate(
        [draw_neighbors(patterns, each_entity), draw_neighbors(patterns, drawn), each_pattern, patterns + isolated // 2]
    )
    entity_order, pattern_order = rng.permutation(entities), rng.permutation(patterns + isolated_pair_count)
    width = len(str(len(pattern_order)))
    graph = Graph.from_indices(
        [f"entity{number:0{width}}" for number in range(entities)],
        [f"context{number:0{width}} {ENTITY_PLACEHOLDER}" for number in range(len(pattern_order))],
        entity_order[rows],
        pattern_order[columns],
        rng.geometric(0.8, len(rows)),
    )
    gold = Gold({f"category{c + 1}": frozenset(entity_order[c::categories].tolist()) for c in range(categories)})
    seed_entities = {
        category: tuple(ranked[: min(SEEDS_PER_CATEGORY, len(ranked) // 4)])
        for category, ranked in rank_unambiguous_members(gold, graph.frequencies).items()
    }
    return Dataset("synthetic", graph, seed_entities, gold, caveat="generated data")
