"""Meta-bootstrapping: run mutual bootstrapping, keep only its best-supported entities, and restart from those."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge

from harness_datasets.task import Task
from harness_methods.contract import Expansion, Method, Range, Runtime
from harness_methods.cooccurrence import CooccurrenceCounts, make_time_estimator, round_scores
from harness_methods.lexicon import INELIGIBLE, Lexicon

QUALITY_WEIGHT = 0.01
"""Small, so that the number of patterns decides and their quality only breaks ties."""


@dataclass(frozen=True)
class MetaConfig:
    patterns: Annotated[int, Ge(1)] = 10
    """The default number of patterns that the inner loop selects."""
    stop_below: Annotated[float, Ge(0)] = 0.7
    """The inner loop ends early if the best RlogF is lower."""
    continue_above: Annotated[float, Ge(0)] = 1.8
    """The inner loop continues past `patterns` while the best RlogF is higher."""
    max_patterns: Annotated[int, Ge(1)] = 50


def run_mutual_bootstrapping(
    cooccurrence: CooccurrenceCounts,
    hits: np.ndarray,
    available_counts: np.ndarray,
    available: np.ndarray,
    config: MetaConfig,
) -> np.ndarray:
    """Run one category's inner loop, and return (entities,): each entity's support from the selected patterns.

    `hits` counts each pattern's entities in the temporary lexicon, and `available_counts` those that may join it.
    """

    def score_patterns(patterns: np.ndarray | slice) -> np.ndarray:
        is_eligible = (hits[patterns] > 0) & (available_counts[patterns] > 0)
        return np.where(is_eligible, round_scores(cooccurrence.compute_rlogf(hits[patterns], patterns)), INELIGIBLE)

    hits, available_counts, is_candidate = hits.copy(), available_counts.copy(), available.copy()
    scores = score_patterns(slice(None))
    support = np.zeros(len(available))
    for selected_count in range(config.max_patterns):
        score = scores.max(initial=INELIGIBLE)
        should_stop = score < config.stop_below if selected_count < config.patterns else score <= config.continue_above
        # The first pattern is always taken: a sparse graph would otherwise stall at the threshold.
        if score == INELIGIBLE or (selected_count and should_stop):
            break
        matched = cooccurrence.get_entities(scores.argmax(axis=0, keepdims=True))
        support[matched] += 1 + QUALITY_WEIGHT * score
        new_entities = matched[is_candidate[matched]]
        is_candidate[new_entities] = False
        affected_patterns = cooccurrence.get_patterns(new_entities)
        np.add.at(hits, affected_patterns, 1.0)
        np.add.at(available_counts, affected_patterns, -1.0)
        scores[affected_patterns] = score_patterns(affected_patterns)
    return support


def expand(task: Task, config: MetaConfig, runtime: Runtime) -> Iterator[Expansion]:
    cooccurrence = CooccurrenceCounts(task.graph)
    lexicon = Lexicon(task, exclusive=False)
    for _ in range(task.iterations):
        hits, available_counts = cooccurrence.count_hits(lexicon.members), cooccurrence.count_available(lexicon)
        categories = zip(hits, available_counts, lexicon.available, strict=True)
        support = np.array([run_mutual_bootstrapping(cooccurrence, *category, config) for category in categories])
        lexicon.promote(np.where(support > 0, round_scores(support), INELIGIBLE))
        yield lexicon.picks


META_BOOTSTRAPPING = Method(
    name="meta-bootstrapping",
    summary="Mutual bootstrapping, restarted from its most reliable entities",
    expand=expand,
    config=MetaConfig(),
    search_space={"patterns": Range(3, 40), "stop_below": Range(0.0, 1.5), "continue_above": Range(1.5, 4.0)},
    deterministic=True,
    estimate_seconds=make_time_estimator(4e-8),
    citation="Riloff and Jones (1999), Learning Dictionaries for Information Extraction by Multi-Level "
    "Bootstrapping, AAAI",
)

METHODS = [META_BOOTSTRAPPING]
