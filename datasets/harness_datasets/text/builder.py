"""Builds the graph of entities and their context patterns: runs of up to four words on each side of a mention."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_datasets.support.errors import InputError
from harness_datasets.text.tokens import BOUNDARY, Mentions, Tokens, factorize_pairs

MAX_PATTERN_WORDS = 4


@dataclass(frozen=True)
class FrequencyThresholds:
    min_count: int = 1
    """The minimum number of mentions of an entity."""
    min_entities: int = 2
    """The minimum number of distinct entities that a pattern matches."""
    max_entities: int = 0
    """The maximum, or 0 for no limit. A pattern such as "the @ENTITY" adds many uninformative edges."""

    def __post_init__(self) -> None:
        if min(self.min_count, self.min_entities) < 1:
            raise InputError(
                "min_count and min_entities must be 1 or more, "
                f"got min_count={self.min_count}, min_entities={self.min_entities}."
            )
        if self.max_entities and self.max_entities < self.min_entities:
            raise InputError(
                "max_entities must be at least min_entities, or 0 for no limit, "
                f"got max_entities={self.max_entities}, min_entities={self.min_entities}."
            )


class GraphBuildResult(NamedTuple):
    graph: Graph
    notes: tuple[str, ...]
    """What the thresholds removed."""


class _EdgeBlock(NamedTuple):
    patterns: list[str]
    rows: np.ndarray
    columns: np.ndarray
    counts: np.ndarray
    removed_pattern_count: int


def build_graph(
    tokens: Tokens, mentions: Mentions, thresholds: FrequencyThresholds, keep: Collection[str] = ()
) -> GraphBuildResult:
    """Returns the graph of `mentions`. Entities in `keep` and their one-word patterns bypass `thresholds`."""
    counts = mentions.count_by_entity()
    is_exempt = np.array([name in keep for name in mentions.names], dtype=bool)
    is_frequent = (counts > 0) & ((counts >= thresholds.min_count) | is_exempt)
    mentions = mentions.select(is_frequent[mentions.entities])
    blocks = [
        block
        for step in (-1, 1)
        for block in _build_side_edges(tokens, mentions, step, thresholds.min_entities, is_exempt)
    ]
    return _assemble_graph(list(mentions.names), counts, is_frequent, is_exempt, blocks, thresholds)


def filter_graph(graph: Graph, thresholds: FrequencyThresholds) -> GraphBuildResult:
    """Returns `graph` filtered by `thresholds`, for edges from a parser or from a user's table."""
    is_frequent = graph.frequencies >= thresholds.min_count
    edges = graph.counts.multiply(is_frequent[:, None]).tocsr()
    edges.eliminate_zeros()
    supported = np.flatnonzero(np.bincount(edges.indices, minlength=len(graph.patterns)) >= thresholds.min_entities)
    remaining = edges[:, supported].tocoo()
    block = _EdgeBlock(
        [graph.patterns[index] for index in supported],
        remaining.row,
        remaining.col,
        remaining.data,
        len(graph.patterns) - len(supported),
    )
    return _assemble_graph(
        list(graph.entities), graph.frequencies, is_frequent, np.zeros_like(is_frequent), [block], thresholds
    )


def _build_side_edges(
    tokens: Tokens, mentions: Mentions, step: int, min_entities: int, is_exempt: np.ndarray
) -> Iterator[_EdgeBlock]:
    """Yields the edges of each pattern length, to the left if `step` is -1 and to the right if it is 1.

    A pattern with fewer than `min_entities` entities is not extended, since a longer one cannot match more.
    """
    entities = mentions.entities
    positions = mentions.starts - 1 if step < 0 else mentions.ends
    patterns, names = np.zeros(len(entities), dtype=np.int32), [ENTITY_PLACEHOLDER]
    for length in range(1, MAX_PATTERN_WORDS + 1):
        inside = tokens.ids[positions] != BOUNDARY
        entities, positions = entities[inside], positions[inside]
        patterns, prefixes, words = factorize_pairs(patterns[inside], tokens.caseless_ids[positions])
        edges, rows, columns = factorize_pairs(entities, patterns)
        is_supported = np.bincount(columns, minlength=len(words)) >= min_entities
        if length == 1:
            is_supported[columns[is_exempt[rows]]] = True
        renumbered = np.cumsum(is_supported, dtype=np.int32) - 1
        names = [
            f"{tokens.words[word]} {names[prefix]}" if step < 0 else f"{names[prefix]} {tokens.words[word]}"
            for prefix, word in zip(prefixes[is_supported].tolist(), words[is_supported].tolist(), strict=True)
        ]
        used = is_supported[columns]
        counts = np.bincount(edges, minlength=len(rows))[used]
        yield _EdgeBlock(names, rows[used], renumbered[columns[used]], counts, len(is_supported) - len(names))
        is_extended = is_supported[patterns]
        entities, positions, patterns = (
            entities[is_extended],
            positions[is_extended] + step,
            renumbered[patterns[is_extended]],
        )


def _assemble_graph(
    names: list[str],
    counts: np.ndarray,
    is_frequent: np.ndarray,
    is_exempt: np.ndarray,
    blocks: list[_EdgeBlock],
    thresholds: FrequencyThresholds,
) -> GraphBuildResult:
    patterns = [pattern for block in blocks for pattern in block.patterns]
    offsets = np.cumsum([0, *(len(block.patterns) for block in blocks)]).tolist()
    columns = np.concatenate([block.columns + offset for block, offset in zip(blocks, offsets, strict=False)])
    is_specific = np.bincount(columns, minlength=len(patterns)) <= (thresholds.max_entities or len(names))
    rows = np.concatenate([block.rows for block in blocks])
    has_specific = np.zeros(len(names), dtype=bool)
    has_specific[rows[is_specific[columns]]] = True
    is_specific[columns[(is_exempt & ~has_specific)[rows]]] = True
    used = is_specific[columns]
    rows = rows[used]
    has_edge = np.zeros(len(names), dtype=bool)
    has_edge[rows] = True
    graph = Graph.from_indices(
        list(compress(names, has_edge)),
        list(compress(patterns, is_specific)),
        (np.cumsum(has_edge, dtype=np.int32) - 1)[rows],
        (np.cumsum(is_specific, dtype=np.int32) - 1)[columns[used]],
        np.concatenate([block.counts for block in blocks])[used],
    )
    removed = {
        f"entities seen fewer than {thresholds.min_count} times": ((counts > 0) & ~is_frequent).sum(),
        f"patterns that match fewer than {thresholds.min_entities} entities": sum(
            block.removed_pattern_count for block in blocks
        ),
        f"patterns that match more than {thresholds.max_entities} entities": (~is_specific).sum(),
        "entities with no pattern left": (is_frequent & ~has_edge).sum(),
    }
    return GraphBuildResult(graph, tuple(f"Removed {count:,} {reason}." for reason, count in removed.items() if count))
