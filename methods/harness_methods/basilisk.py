"""Basilisk: the best patterns select the candidates, and each candidate is scored by all of its patterns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge

from harness_datasets.task import Task
from harness_methods.contract import Choice, Expansion, Method, Range, Runtime
from harness_methods.cooccurrence import CooccurrenceCounts, make_time_estimator, round_scores, sum_rows
from harness_methods.lexicon import INELIGIBLE, Lexicon, compute_margins


@dataclass(frozen=True)
class PoolConfig:
    pool_size: Annotated[int, Ge(1)] = 20
    """Patterns in the first iteration's pool."""
    pool_growth: Annotated[int, Ge(0)] = 1
    """Patterns added to that number in each later iteration."""
    exclusive: bool = False
    """Give an entity to one category at most: the one that scores it highest (the paper's MCAT)."""

    def get_pool_size(self, iteration: int) -> int:
        return self.pool_size + self.pool_growth * iteration


@dataclass(frozen=True)
class BasiliskConfig(PoolConfig):
    rank_by_margin: bool = False
    """Rank by the margin over the best other category (the paper's MCAT+)."""


def expand(task: Task, config: BasiliskConfig, runtime: Runtime) -> Iterator[Expansion]:
    cooccurrence = CooccurrenceCounts(task.graph)
    lexicon = Lexicon(task, exclusive=config.exclusive)
    for iteration in range(task.iterations):
        hits = cooccurrence.count_hits(lexicon.members)
        # On a large graph, few patterns have a member and few entities are candidates. Only those are scored.
        patterns, rlogf = np.flatnonzero(hits.any(axis=0)), np.zeros(hits.shape)
        rlogf[:, patterns] = cooccurrence.compute_rlogf(hits[:, patterns], patterns)
        candidates = cooccurrence.get_pool_candidates(rlogf, hits, lexicon, config.get_pool_size(iteration))
        entities, scores = np.flatnonzero(candidates.any(axis=0)), np.full(candidates.shape, INELIGIBLE)
        # AvgLog(e) is the mean of log₂(F + 1) over all of e's patterns.
        adjacency = cooccurrence.by_entity[entities][:, patterns]
        avg_log = sum_rows(adjacency, np.log2(hits[:, patterns].T + 1), cooccurrence.entity_degrees[entities]).T
        avg_log = compute_margins(avg_log) if config.rank_by_margin else avg_log
        scores[:, entities] = np.where(candidates[:, entities], round_scores(avg_log), INELIGIBLE)
        lexicon.promote(scores)
        yield lexicon.picks


POOL_SPACE = {"pool_size": Range(5, 200, log=True), "pool_growth": Range(0, 10)}

BASILISK = Method(
    name="basilisk",
    summary="RlogF patterns nominate, AvgLog ranks; each category alone",
    expand=expand,
    config=BasiliskConfig(),
    search_space=POOL_SPACE,
    deterministic=True,
    estimate_seconds=make_time_estimator(6e-9),
    citation="Thelen and Riloff (2002), A Bootstrapping Method for Learning Semantic Lexicons using Extraction "
    "Pattern Contexts, EMNLP",
)

BASILISK_MULTI = replace(
    BASILISK,
    name="basilisk-multi",
    summary="Basilisk with categories competing for each entity",
    config=BasiliskConfig(exclusive=True),
    search_space={**POOL_SPACE, "rank_by_margin": Choice((False, True))},
)

METHODS = [BASILISK, BASILISK_MULTI]
