"""SetExpan: select context features in each iteration, and rank by an ensemble over random subsets of them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from annotated_types import Ge, Le

from harness_datasets.graph import Graph
from harness_datasets.task import Task
from harness_methods.arrays import get_edge_indices
from harness_methods.contract import Expansion, Method, Range, Runtime
from harness_methods.cooccurrence import round_scores
from harness_methods.lexicon import INELIGIBLE, Lexicon, get_top_indices

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class SetExpanConfig:
    min_degree: Annotated[int, Ge(1)] = 3
    max_degree: int = 30
    """Only patterns that match from `min_degree` to this many entities are used."""
    patterns: Annotated[int, Ge(1)] = 200
    """How many of those are chosen in each iteration."""
    subsets: Annotated[int, Ge(1)] = 30
    keep_probability: Annotated[float, Ge(0), Le(1)] = 0.6
    """The probability that a chosen pattern is in a subset."""
    ranked: Annotated[int, Ge(1)] = 30
    """The number of entities that get a reciprocal rank from each subset."""
    min_mean_rank: Annotated[float, Ge(0), Le(1)] = 0.0
    """The mean reciprocal rank that a pick needs. The released code asks for 0.2, and has no quota."""

    def __post_init__(self) -> None:
        if self.max_degree < self.min_degree:
            raise ValueError(f"max_degree must be at least min_degree={self.min_degree}, not {self.max_degree}")


def compute_pattern_weights(graph: Graph, config: SetExpanConfig) -> csr_array:
    """Return (usable patterns, entities): f(e,p) = ln(1 + n(e,p)) · (ln N − ln n(p))."""
    counts = graph.counts.T.tocsr()
    degrees = np.diff(counts.indptr)
    counts = counts[np.flatnonzero((config.min_degree <= degrees) & (degrees <= config.max_degree))]
    return counts.astype(np.float64).log1p().multiply(np.log(counts.shape[1] / counts.sum(axis=1))[:, None]).tocsr()


def compute_similarities(weights: csr_array, members: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Return (subsets, entities): the sum over the members of the weighted Jaccard similarity Σ min / Σ max.

    `weights` is (patterns, entities) and `subsets` (patterns, subsets). Only pairs that share a pattern are visited.
    """
    from scipy.sparse import csr_array

    entity_count = weights.shape[1]
    degrees = np.diff(weights.indptr)
    member_edges = np.flatnonzero(members[weights.indices])
    patterns = np.repeat(np.arange(len(degrees)), degrees)[member_edges]
    # One row for each pattern, member that it matches, and entity that it matches.
    edges = get_edge_indices(weights, patterns)
    member_edges, patterns = np.repeat(member_edges, degrees[patterns]), np.repeat(patterns, degrees[patterns])
    keys = weights.indices[edges].astype(np.int64) * entity_count + weights.indices[member_edges]
    pairs, pair_indices = np.unique(keys, return_inverse=True)
    entity, member = np.divmod(pairs, entity_count)

    minima = np.minimum(weights.data[edges], weights.data[member_edges])
    intersection = csr_array((minima, (pair_indices, patterns)), shape=(len(pairs), len(degrees))) @ subsets
    totals = weights.T @ subsets
    union = totals[entity] + totals[member] - intersection
    aggregation = csr_array((np.ones(len(pairs)), (entity, np.arange(len(pairs)))), shape=(entity_count, len(pairs)))
    return (aggregation @ (intersection / np.where(union > 0, union, 1))).T


def compute_mean_reciprocal_ranks(
    chosen: csr_array, members: np.ndarray, available: np.ndarray, config: SetExpanConfig, rng: np.random.Generator
) -> np.ndarray:
    """Return (entities,): the rank ensemble over random subsets of the `chosen` patterns' rows."""
    matched = np.unique(chosen.indices)
    subsets = (rng.random((chosen.shape[0], config.subsets)) < config.keep_probability).astype(np.float64)
    scores = round_scores(compute_similarities(chosen[:, matched], members[matched], subsets))
    totals = np.zeros(len(members))
    for row in np.where(available[matched] & (scores > 0), scores, INELIGIBLE):
        ranking = matched[get_top_indices(row, config.ranked)]
        totals[ranking] += 1 / np.arange(1, len(ranking) + 1)
    return round_scores(totals / config.subsets)


def expand(task: Task, config: SetExpanConfig, runtime: Runtime) -> Iterator[Expansion]:
    weights = compute_pattern_weights(task.graph, config)
    lexicon = Lexicon(task)
    for _ in range(task.iterations):
        ranks = np.zeros(lexicon.members.shape)
        for category, (members, available) in enumerate(zip(lexicon.members, lexicon.available, strict=True)):
            pattern_scores = round_scores(weights @ members)
            chosen = get_top_indices(np.where(pattern_scores > 0, pattern_scores, INELIGIBLE), config.patterns)
            if len(chosen):
                ranks[category] = compute_mean_reciprocal_ranks(
                    weights[chosen], members, available, config, runtime.rng
                )
        lexicon.promote(np.where((ranks > 0) & (ranks >= config.min_mean_rank), ranks, INELIGIBLE))
        yield lexicon.picks


SETEXPAN = Method(
    name="setexpan",
    summary="Context feature selection and a rank ensemble",
    expand=expand,
    config=SetExpanConfig(),
    search_space={
        "max_degree": Range(10, 100, log=True),
        "patterns": Range(50, 500, log=True),
        "keep_probability": Range(0.3, 0.9),
    },
    estimate_seconds=lambda task, config: (
        1e-6 * config.patterns * config.subsets * len(task.categories) * task.iterations
    ),
    citation="Shen, Wu, Lei, Shang, Ren and Han (2017), SetExpan: Corpus-Based Set Expansion via Context Feature "
    "Selection and Rank Ensemble, ECML PKDD",
)

METHODS = [SETEXPAN]
