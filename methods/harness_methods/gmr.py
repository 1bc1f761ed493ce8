"""Graph mutual reinforcement: Basilisk's loop with soft member counts. Equation numbers are the paper's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge

from harness_datasets.task import Task
from harness_methods.basilisk import POOL_SPACE, PoolConfig
from harness_methods.contract import Expansion, Method, Range, Runtime
from harness_methods.cooccurrence import (
    CooccurrenceCounts,
    compute_entropy,
    make_time_estimator,
    round_scores,
    sum_rows,
)
from harness_methods.lexicon import INELIGIBLE, Lexicon


@dataclass(frozen=True)
class GmrConfig(PoolConfig):
    inner_iterations: Annotated[int, Ge(1)] = 5
    """Rounds of reinforcement before each promotion. One round is Basilisk."""
    discount_mixed: bool = False
    """Weigh each pattern by the purity of its labelled entities."""


def compute_purity(hits: np.ndarray) -> np.ndarray:
    """Return (patterns,): u of (8), 1 for a pattern whose members share a category and 0 for an even mix."""
    if len(hits) == 1:
        return np.ones(hits.shape[1])
    return 1 - compute_entropy(hits) / np.log(len(hits))


def reinforce_scores(
    cooccurrence: CooccurrenceCounts, members: np.ndarray, weights: np.ndarray | None, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the last round's soft counts (1) and entity scores (10), in bits and before normalisation.

    The arrays in the loop have one row for each node, so that one memory access serves all categories.
    """
    member_indices, degrees = np.nonzero(members.T), cooccurrence.entity_degrees
    entity_scores = np.zeros(members.T.shape)
    for remaining in reversed(range(rounds)):
        # Members are reset to 1 after (7). Otherwise every F falls below 1 and the scores decay.
        entity_scores[member_indices] = 1
        soft_hits = sum_rows(cooccurrence.by_pattern, entity_scores)  # (1)
        logs = np.add(soft_hits, 1, out=soft_hits if remaining else None)
        np.log2(logs, out=logs)
        if weights is not None:
            logs *= weights[:, None]
        entity_scores = sum_rows(cooccurrence.by_entity, logs, degrees)  # (3), (10)
        if remaining:
            totals = degrees.astype(np.float64) @ entity_scores  # (5)
            entity_scores /= np.where(totals > 0, totals, 1)  # (7)
    return soft_hits.T, entity_scores.T


def expand(task: Task, config: GmrConfig, runtime: Runtime) -> Iterator[Expansion]:
    cooccurrence = CooccurrenceCounts(task.graph)
    lexicon = Lexicon(task, exclusive=config.exclusive)
    for iteration in range(task.iterations):
        hits = cooccurrence.count_hits(lexicon.members)
        # Only a pattern with a member can be mixed, or enter the pool.
        patterns, weights = np.flatnonzero(hits.any(axis=0)), np.ones(hits.shape[1])
        if config.discount_mixed:
            weights[patterns] = compute_purity(hits[:, patterns])
        discounts = weights if config.discount_mixed else None
        soft_hits, entity_scores = reinforce_scores(cooccurrence, lexicon.members, discounts, config.inner_iterations)
        pattern_scores = np.zeros(hits.shape)
        pattern_scores[:, patterns] = weights[patterns] * cooccurrence.compute_rlogf(
            soft_hits[:, patterns], patterns
        )  # (2), (9)
        candidates = cooccurrence.get_pool_candidates(pattern_scores, hits, lexicon, config.get_pool_size(iteration))
        scores, candidate_scores = np.full(candidates.shape, INELIGIBLE), round_scores(entity_scores[candidates])
        scores[candidates] = np.where(candidate_scores > 0, candidate_scores, INELIGIBLE)
        lexicon.promote(scores)
        yield lexicon.picks


GMR = Method(
    name="gmr",
    summary="Graph mutual reinforcement of patterns and entities; each category alone",
    expand=expand,
    config=GmrConfig(),
    search_space={**POOL_SPACE, "inner_iterations": Range(1, 10)},
    deterministic=True,
    estimate_seconds=make_time_estimator(1.5e-8),
    citation="Zhang, Qiu, Huang and Wu (2008), Learning Semantic Lexicons Using Graph Mutual Reinforcement Based "
    "Bootstrapping, Acta Automatica Sinica",
)

GMR_M = replace(
    GMR,
    name="gmr-m",
    summary="GMR over all categories at once, discounting patterns that mix them",
    config=GmrConfig(exclusive=True, discount_mixed=True),
)

METHODS = [GMR, GMR_M]
