"""Converts a tokenized corpus to the graph of entities and patterns that methods take."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from harness.expansion.corpus.phrases import NOUN_KINDS, extract_phrases
from harness.expansion.corpus.spans import Spans
from harness.expansion.corpus.tokenized_corpus import TokenizedCorpus
from harness.expansion.corpus.tokenizer import LoadedCorpus
from harness.expansion.corpus.vocabulary import hash_names
from harness.expansion.weights import load_weights
from harness_datasets.fingerprint.trace import compute_fingerprint
from harness_datasets.graph import Graph
from harness_datasets.readers.name_matching import EntityFinder, fold_name
from harness_datasets.support.cache import get_or_compute_json
from harness_datasets.support.hashes import compute_digest
from harness_datasets.support.terminal import show_progress
from harness_datasets.text.builder import FrequencyThresholds, GraphBuildResult, build_graph
from harness_datasets.text.tokens import Mentions

MAX_CANDIDATES = 30_000
TOKENS_PER_COUNT = 60_000
"""The default `min_count` rises by one for each this many tokens, up to five."""
MAX_PATTERN_FRACTION = 0.05
"""A pattern that matches more than this share of the candidates, such as "the @ENTITY", is removed."""


@dataclass(frozen=True, kw_only=True)
class GraphOptions:
    listed: tuple[str, ...] = ()
    """The user's candidates. If there are none, candidates are extracted from the text."""
    heads: tuple[int, ...] = NOUN_KINDS
    min_count: int | None = None
    """If None, it is derived from the size of the corpus."""
    max_candidates: int | None = None


class CorpusGraph(NamedTuple):
    graph: Graph
    notes: list[str]
    min_count: int


def load_graph(corpus: LoadedCorpus, options: GraphOptions, required_names: Collection[str]) -> CorpusGraph:
    """Returns the cached graph of `corpus`. Each of `required_names` that occurs in it is an entity.

    Only names that would not be extracted are part of the cache key, so accepting a suggestion never causes a rebuild.
    """
    key = compute_digest(compute_fingerprint(_build_graph_json), load_weights(), corpus.digest, asdict(options))

    def load_cached(extra_names: list[str]) -> CorpusGraph:
        stored = get_or_compute_json(
            "texts", compute_digest(key, extra_names), lambda: _build_graph_json(corpus.text, options, extra_names)
        )
        return CorpusGraph(Graph.from_json(stored), **stored["details"])

    base_graph = load_cached([])
    finder = EntityFinder(base_graph.graph)
    extra_names = sorted({fold_name(name): name for name in required_names if finder.find(name) is None}.values())
    return load_cached(extra_names) if extra_names else base_graph


def _build_graph_json(text: TokenizedCorpus, options: GraphOptions, extra_names: list[str]) -> dict[str, Any]:
    with show_progress("Building the graph"):
        phrases = extract_phrases(text, options.listed, options.heads)
        min_count = options.min_count or (1 if options.listed else min(1 + text.tokens.size // TOKENS_PER_COUNT, 5))
        limit = options.max_candidates or len(options.listed) or MAX_CANDIDATES
        chosen, notes = select_frequent_candidates(phrases.unique_keys[2], min_count, limit)
        graph, graph_notes = build_corpus_graph(
            text,
            build_named_mentions(text, phrases.select(chosen[phrases.unique_keys[1]]), options.listed),
            extra_names,
        )
    return graph.to_json() | {"details": {"notes": [*notes, *graph_notes], "min_count": min_count}}


def select_frequent_candidates(counts: np.ndarray, min_count: int, limit: int) -> tuple[np.ndarray, list[str]]:
    """Returns a mask of the candidates that pass `min_count` and `limit`, and notes on what was removed."""
    ranked = np.argsort(-counts, kind="stable")[: (counts >= min_count).sum()]
    removed = {
        f"seen fewer than {min_count} times": len(counts) - len(ranked),
        f"beyond the {limit:,} most frequent": len(ranked[limit:]),
    }
    notes = [f"Removed {count:,} candidates {reason}." for reason, count in removed.items() if count]
    return np.bincount(ranked[:limit], minlength=len(counts)) > 0, notes


def build_named_mentions(text: TokenizedCorpus, spans: Spans, listed: Sequence[str] = ()) -> Mentions:
    """Returns `spans` as mentions, named as in `listed` or else by their most common spelling."""
    keys, entities, counts = spans.unique_keys
    listed_by_key = dict(zip(hash_names(listed)[0].tolist()[::-1], listed[::-1], strict=True))
    groups = np.split(np.argsort(entities, kind="stable"), counts.cumsum()[:-1])
    names = [
        listed_by_key.get(key) or text.get_common_spelling(spans.starts[group], spans.ends[group])
        for key, group in zip(keys.tolist(), groups, strict=False)
    ]
    return Mentions(names, entities.astype(np.int32), spans.starts, spans.ends)


def build_corpus_graph(text: TokenizedCorpus, mentions: Mentions, extra_names: Sequence[str]) -> GraphBuildResult:
    """Returns the graph of `mentions` and of all mentions of `extra_names`, which are exempt from the thresholds."""
    folded = set(map(fold_name, extra_names))
    is_replaced = np.array([fold_name(name) in folded for name in mentions.names], dtype=bool)
    mentions = mentions.select(~is_replaced[mentions.entities]).merge(text.find_mentions(extra_names))
    # Patterns multiply with the corpus, so the support that one needs rises too: 2, 6 and 16 entities for half a
    # million, ten million and a hundred million tokens.
    min_entities = max(2, round((text.tokens.size / 100_000) ** 0.4))
    thresholds = FrequencyThresholds(1, min_entities, max(200, round(MAX_PATTERN_FRACTION * len(mentions.names))))
    return build_graph(text.tokens, mentions, thresholds, keep=set(extra_names))
