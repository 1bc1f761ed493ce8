"""Co-occurrence counts on the binary graph, shared by Basilisk, GMR, meta-bootstrapping and label propagation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from harness_datasets.graph import Graph
from harness_datasets.task import Task
from harness_methods.arrays import get_edge_indices
from harness_methods.lexicon import Lexicon, get_top_indices

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MIN_COMPILED_BYTES = 2**23
"""For a smaller matrix, the compiled product saves less time than its import takes."""


class CooccurrenceCounts:
    """Sums along the graph's edges, for all categories at once."""

    def __init__(self, graph: Graph) -> None:
        self.by_entity = graph.adjacency
        self.by_pattern = graph.adjacency.T.tocsr()
        # A node without edges has sums of 0, and a divisor of 1 keeps them so.
        self.entity_degrees = np.maximum(np.diff(self.by_entity.indptr), 1)
        self.pattern_degrees = np.maximum(np.diff(self.by_pattern.indptr), 1)

    def count_hits(self, entity_mask: np.ndarray) -> np.ndarray:
        """Return (categories, patterns): the number of entities in `entity_mask` that each pattern matches.

        For the members, this is the papers' F. The cost is proportional to the number of true entries.
        """
        counts = np.zeros((len(entity_mask), len(self.pattern_degrees)))
        for row, mask in zip(counts, entity_mask, strict=True):
            np.add.at(row, self.get_patterns(np.flatnonzero(mask)), 1.0)
        return counts

    def count_available(self, lexicon: Lexicon) -> np.ndarray:
        """Return (categories, patterns): the number of each pattern's entities that the category may still pick."""
        return self.pattern_degrees - self.count_hits(~lexicon.available)

    def get_patterns(self, entities: np.ndarray) -> np.ndarray:
        """Return the patterns that match `entities`, once for each edge."""
        return self.by_entity.indices[get_edge_indices(self.by_entity, entities)]

    def get_entities(self, patterns: np.ndarray) -> np.ndarray:
        """Return the entities that `patterns` match, once for each edge."""
        return self.by_pattern.indices[get_edge_indices(self.by_pattern, patterns)]

    def compute_rlogf(self, hits: np.ndarray, patterns: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """Return RlogF(p) = F / |W(p)| · log₂ F, and 0 where F ≤ 1. `hits` may hold F for some `patterns` only."""
        return hits / self.pattern_degrees[patterns] * np.log2(np.maximum(hits, 1))

    def get_pool_candidates(
        self, pattern_scores: np.ndarray, hits: np.ndarray, lexicon: Lexicon, size: int
    ) -> np.ndarray:
        """Return a (categories, entities) mask of the entities of each category's `size` best patterns.

        Only patterns that match both a member and an available entity are eligible.
        """
        candidates = np.zeros_like(lexicon.members)
        for category, eligible in enumerate(map(np.flatnonzero, (hits > 0) & (self.count_available(lexicon) > 0))):
            pool = eligible[get_top_indices(round_scores(pattern_scores[category, eligible]), size)]
            candidates[category, self.get_entities(pool)] = True
        return candidates


def sum_rows(adjacency: csr_array, values: np.ndarray, divisors: np.ndarray | None = None) -> np.ndarray:
    """Return `adjacency @ values` for a binary `adjacency`, with each row divided by its entry in `divisors`."""
    divisors = np.ones(adjacency.shape[0]) if divisors is None else divisors.astype(np.float64)
    if values.nbytes < MIN_COMPILED_BYTES or adjacency.indices.dtype != np.int32:
        return adjacency @ values / divisors[:, None]
    from harness_methods.kernels import sparse

    return sparse.sum_rows(adjacency.indptr, adjacency.indices, np.ascontiguousarray(values), divisors)


def normalise_columns(mass: np.ndarray) -> np.ndarray:
    """Return `mass` with each column scaled to sum 1. A zero column stays zero."""
    totals = mass.sum(axis=0)
    return mass / np.where(totals > 0, totals, 1)


def compute_entropy(mass: np.ndarray) -> np.ndarray:
    """Return the entropy in nats of each normalised column of `mass`, and 0 for a zero column."""
    probabilities = normalise_columns(mass)
    return -(probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(axis=0)


def round_scores(scores: np.ndarray) -> np.ndarray:
    """Return `scores` rounded to 12 decimals, so that summation order cannot break a tie."""
    return scores.round(12)


def make_time_estimator(cost: float) -> Callable[[Task, Any], float]:
    """Return an `estimate_seconds` function: `cost` seconds for each edge, category and iteration."""
    return lambda task, config: cost * task.graph.counts.nnz * len(task.categories) * task.iterations
