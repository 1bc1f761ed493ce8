"""CaSE: one ranking, by the patterns shared with each seed entity and the cosine to it. Nothing is iterated."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
from annotated_types import Ge, Le

from harness_datasets.corpus import Corpus
from harness_datasets.features.linear_algebra import normalise_rows
from harness_datasets.support.cache import Arrays
from harness_datasets.task import Task
from harness_datasets.text.tokens import BOUNDARY, factorize_pairs
from harness_methods.contract import (
    Choice,
    Expansion,
    Input,
    Method,
    Preparation,
    Range,
    Runtime,
    require_corpus,
    require_features,
)
from harness_methods.lexicon import INELIGIBLE, promote_in_order

if TYPE_CHECKING:
    from scipy.sparse import csr_array

SKIP_GRAM_WIDTHS = ((1, 1), (2, 1), (3, 1), (1, 2), (1, 3), (2, 2))
"""The numbers of context words to the left and to the right of a mention."""


@dataclass(frozen=True)
class CaseConfig:
    patterns: Literal["graph", "skip-grams"] = "graph"
    """The graph's, or the paper's two-sided skip-grams, which need sentences and far more text."""
    power: Annotated[float, Ge(0), Le(50)] = 7.0
    """The exponent of the cosine. 0 is the paper's lexical variant, which needs no vectors."""
    entities_per_pattern: Annotated[int, Ge(1)] = 100
    """A pattern votes for this number of its most frequent entities."""
    min_pair_count: Annotated[int, Ge(1)] = 1
    min_pattern_entities: Annotated[int, Ge(1)] = 1
    min_pattern_count: Annotated[int, Ge(1)] = 1
    """For corpora of millions of sentences, the released code sets these three thresholds to 5, 11 and 31."""


def count_skip_grams(corpus: Corpus) -> csr_array:
    """Return the (entities, skip-grams) count matrix. A skip-gram never crosses a sentence boundary."""
    from scipy.sparse import csr_array, hstack

    ids, blocks = corpus.tokens.caseless_ids, []
    for left, right in SKIP_GRAM_WIDTHS:
        mentions, patterns = corpus.mentions, np.zeros(len(corpus.mentions.starts), np.int32)
        for offset in (*range(-1, -left - 1, -1), *range(right)):
            words = ids[(mentions.starts if offset < 0 else mentions.ends) + offset]
            inside = words != BOUNDARY
            mentions, patterns = mentions.select(inside), factorize_pairs(patterns[inside], words[inside])[0]
        shape = (len(mentions.names), patterns.max(initial=0) + 1)
        blocks.append(csr_array((np.ones(len(patterns)), (mentions.entities, patterns)), shape=shape))
    return csr_array(hstack(blocks))


def prepare(task: Task, config: CaseConfig) -> Preparation:
    corpus = require_corpus(task) if config.patterns == "skip-grams" else None

    def compute_edge_weights() -> Arrays:
        """Return n(e,p) / N(p) for each pair that passes the thresholds, and its vote √n(e,p).

        The vote is 0 unless e is among the `entities_per_pattern` most frequent entities of p.
        """
        pairs = (task.graph.counts if corpus is None else count_skip_grams(corpus)).tocoo()
        kept = pairs.data >= config.min_pair_count
        degrees, totals = np.bincount(pairs.col, kept), np.bincount(pairs.col, kept * pairs.data)
        kept &= ((degrees >= config.min_pattern_entities) & (totals >= config.min_pattern_count))[pairs.col]
        order = np.lexsort((pairs.row, -pairs.data, pairs.col))
        entities, patterns, counts = (part[order[kept[order]]] for part in (pairs.row, pairs.col, pairs.data))
        ranks = np.arange(len(patterns)) - np.searchsorted(patterns, patterns)
        votes = np.sqrt(counts) * (ranks < config.entities_per_pattern)
        return {"entities": entities, "patterns": patterns, "shares": counts / totals[patterns], "votes": votes}

    return Preparation("", compute_edge_weights)


def expand(task: Task, config: CaseConfig, runtime: Runtime) -> Iterator[Expansion]:
    """score(e) = Σ over seed entities s and patterns p of √n(e,p) · n(s,p) / N(p) · cos(e,s)^power."""
    vectors = normalise_rows(require_features(task).entities) if config.power else None
    entities, patterns, shares, votes = (runtime.prepared[part] for part in ("entities", "patterns", "shares", "votes"))
    scores = np.zeros((len(task.categories), len(task.graph.entities)))
    reached = np.zeros(scores.shape, dtype=bool)
    for category, seed_entities in enumerate(task.seed_entities.values()):
        for seed in seed_entities:
            seed_edges = entities == seed
            seed_shares = np.bincount(patterns[seed_edges], shares[seed_edges], patterns.max(initial=0) + 1)
            lexical = np.bincount(entities, votes * seed_shares[patterns], scores.shape[1])
            cosines = np.ones(1) if vectors is None else (vectors @ vectors[seed]).astype(np.float64)
            scores[category] += lexical * np.sign(cosines) * np.abs(cosines) ** config.power
            reached[category] |= lexical > 0
    yield from promote_in_order(task, np.where(reached, scores, INELIGIBLE))


def get_inputs(config: CaseConfig) -> tuple[Input, ...]:
    vector_inputs = (Input.VECTORS,) if config.power else ()
    return vector_inputs if config.patterns == "graph" else (*vector_inputs, Input.CORPUS)


METHODS = [
    Method(
        name="case",
        summary="One ranking by shared patterns, weighted by the cosine to each seed entity",
        expand=expand,
        config=CaseConfig(),
        search_space={"power": Range(0.0, 12.0), "entities_per_pattern": Choice((30, 100, 300, 1000))},
        inputs=(Input.VECTORS, Input.CORPUS),
        inputs_of=get_inputs,
        deterministic=True,
        prepare=prepare,
        estimate_seconds=lambda task, config: 1e-8 * task.graph.counts.nnz * sum(map(len, task.seed_entities.values())),
        citation="Yu, Huang, Rahimi and Allan (2019), Corpus-based Set Expansion with Lexical Features and Distributed "
        "Representations, SIGIR",
    )
]
