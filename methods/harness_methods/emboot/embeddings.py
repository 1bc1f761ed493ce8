"""Emboot's embeddings, trained by plain SGD on J_sg + J_pool.

A trial takes up to a million steps, so the gradients are written out and compiled. A row is one cache line wide.
"""

from typing import Any

import numpy as np

from harness_datasets.graph import Graph
from harness_methods.emboot import EmbootConfig
from harness_methods.kernels.simd import (
    CACHE_LINE_FLOATS,
    INDICES,
    LANES,
    TABLE,
    aligned_empty,
    aligned_zeros,
    exp,
    inline,
    kernel,
    load,
    load_line,
    make_multiplier,
    multiply,
    prefetch,
    store,
    sum_block,
)

TILE_ROWS, TILE_COLUMNS = 30, 128
"""The part of the pools' Gram matrix that is held at a time, in the L1 cache."""
HUB_TOLERANCE = 8
"""The gradients of an entity's negatives mostly cancel, so it tolerates this multiple of a pattern's batch share."""
NODES, LONGS = "int32[:, ::1]", "int64[::1]"

_multiply_lines = make_multiplier(load_line, CACHE_LINE_FLOATS)


@kernel("int64", "int64")
def _allocate_rows(row_count: int, width: int) -> np.ndarray:
    """Return a zero matrix whose rows are padded to whole cache lines."""
    width += -width % CACHE_LINE_FLOATS
    return aligned_zeros(1, row_count * width)[0, : row_count * width].reshape(row_count, width)


@inline
def _sigmoid(block: Any) -> Any:
    return 1 / (1 + exp(0 - block))


@kernel(TABLE, "int64", INDICES, INDICES, INDICES, "float32", "float32", TABLE)
def _add_pool_gradient(
    vectors: np.ndarray,
    width: int,
    tiles: np.ndarray,
    categories: np.ndarray,
    is_pattern: np.ndarray,
    within_weight: float,
    across_weight: float,
    gradient: np.ndarray,
) -> None:
    """Add the gradient of J_pool to `gradient`.

    The derivative of a pair's term with respect to x·y is its weight times ([same category] − σ(x·y)). `tiles` splits
    the nodes into runs of one category and type, so that both factors depend only on a pair's column. Only the upper
    triangle is visited: each pair updates both its nodes.
    """
    node_count = len(vectors)
    columns, grad_columns = (
        aligned_zeros(width, node_count + TILE_COLUMNS),
        aligned_zeros(width, node_count + TILE_COLUMNS),
    )
    columns[:, :node_count] = vectors[:, :width].T
    factors, zeros = aligned_zeros(2, node_count + TILE_COLUMNS), aligned_zeros(1, TILE_COLUMNS)
    tile = aligned_empty(TILE_ROWS, TILE_COLUMNS)
    for tile_index in range(len(tiles) - 1):
        first, stop = tiles[tile_index], tiles[tile_index + 1]
        rows, slopes, aligned = vectors[first:stop, :width], tile[: stop - first], first - first % CACHE_LINE_FLOATS
        if first == 0 or categories[first] != categories[first - 1] or is_pattern[first] != is_pattern[first - 1]:
            for node in range(first, node_count):
                is_same_category = categories[node] == categories[first]
                factors[0, node] = (1 + (is_pattern[node] == is_pattern[first])) * (
                    within_weight if is_same_category else across_weight
                )
                factors[1, node] = is_same_category
        factors[0, :first] = 0
        for start in range(aligned, node_count, TILE_COLUMNS):
            end = start + TILE_COLUMNS
            multiply(rows, columns[:, start:end], zeros, slopes)
            for row in range(len(slopes)):
                for column in range(0, TILE_COLUMNS, LANES):
                    error = load(factors, 1, start + column) - _sigmoid(load(slopes, row, column))
                    store(slopes, row, column, load(factors, 0, start + column) * error)
                if start == aligned:
                    slopes[row, : first + row + 1 - start] = 0
            multiply(rows.T, slopes, grad_columns[:, start:end], grad_columns[:, start:end])
            _multiply_lines(
                slopes[:, : node_count - start], vectors[start:end], gradient[first:stop], gradient[first:stop]
            )
    for node in range(node_count):
        for k in range(width):
            gradient[node, k] += grad_columns[k, node]


class PoolObjective:
    """J_pool: the mean of log σ(x·y) over pairs within a category, plus that of log σ(−x·y) over pairs across.

    Pairs of two entities or two patterns count in both orders, and an entity with a pattern counts once.
    """

    def __init__(self, pools: list[np.ndarray], entity_count: int) -> None:
        """`pools` holds each category's nodes, its entities first. Patterns are numbered from `entity_count` on."""
        self.nodes = np.concatenate(pools)
        categories = np.repeat(np.arange(len(pools)), [len(pool) for pool in pools])
        is_pattern = self.nodes >= entity_count
        sizes = np.bincount(2 * categories + is_pattern, minlength=2 * len(pools))
        within = sum(self._count_pairs(*size) for size in sizes.reshape(-1, 2))
        across = self._count_pairs(*sizes.reshape(-1, 2).sum(axis=0)) - within
        runs = zip(sizes.cumsum(), sizes, strict=True)
        tiles = [*(start for end, size in runs for start in range(end - size, end, TILE_ROWS)), len(self.nodes)]
        self._layout = [np.array(values, dtype=np.int32) for values in (tiles, categories, is_pattern)]
        self._weights = 1 / max(1, within), 1 / max(1, across)

    @staticmethod
    def _count_pairs(entity_count: int, pattern_count: int) -> int:
        return entity_count * (entity_count - 1) + pattern_count * (pattern_count - 1) + entity_count * pattern_count

    def compute_gradient(self, table: np.ndarray, width: int) -> np.ndarray:
        """Return the gradient with respect to the pooled nodes' rows of the padded `table`."""
        vectors, gradient = (_allocate_rows(len(self.nodes), width) for _ in range(2))
        _add_pool_gradient(
            table.take(self.nodes, axis=0, out=vectors, mode="clip"), width, *self._layout, *self._weights, gradient
        )
        return gradient


@kernel(INDICES, INDICES, INDICES, INDICES, LONGS, "int64", NODES)
def _resolve_negatives(
    entities: np.ndarray,
    patterns: np.ndarray,
    pointers: np.ndarray,
    pattern_entities: np.ndarray,
    signatures: np.ndarray,
    first_pattern: int,
    contexts: np.ndarray,
) -> None:
    """Convert the pattern indices in `contexts` to node indices, in place.

    Column 0 gets the true pattern. The dummy pattern replaces a negative that occurs with the entity.
    """
    for item, entity in enumerate(entities):
        contexts[item, 0] = first_pattern + patterns[item]
        for slot in range(1, contexts.shape[1]):
            pattern = contexts[item, slot]
            # A pattern's signature has a bit for each of its entities, which rules out most pairs without a search.
            if signatures[pattern] >> entity % 63 & 1:
                for edge in range(pointers[pattern], pointers[pattern + 1]):
                    if pattern_entities[edge] == entity:
                        contexts[item, slot] = len(signatures)
            contexts[item, slot] += first_pattern


@kernel(TABLE, INDICES, NODES, "float32")
def _ascend_skip_gram(table: np.ndarray, entities: np.ndarray, contexts: np.ndarray, rate: float) -> None:
    """Take one gradient ascent step on `table`. All gradients are computed before any row is updated."""
    batch_size, context_count = contexts.shape
    slopes, centres, grad_centres = (
        aligned_zeros(batch_size, context_count),
        _allocate_rows(batch_size, table.shape[1]),
        _allocate_rows(batch_size, table.shape[1]),
    )
    for item in range(batch_size):
        for slot in range(context_count):
            prefetch(table, contexts[min(item + 1, batch_size - 1), slot], 0)
            terms = load_line(table, entities[item], 0) * load_line(table, contexts[item, slot], 0)
            for column in range(CACHE_LINE_FLOATS, table.shape[1], CACHE_LINE_FLOATS):
                terms += load_line(table, entities[item], column) * load_line(table, contexts[item, slot], column)
            slopes[item, slot] = sum_block(terms)
        for slot in range(0, context_count, LANES):
            store(slopes, item, slot, -rate * _sigmoid(load(slopes, item, slot)))
        slopes[item, 0] += rate
        for column in range(0, table.shape[1], CACHE_LINE_FLOATS):
            update = load_line(grad_centres, item, column)
            for slot in range(context_count):
                update += slopes[item, slot] * load_line(table, contexts[item, slot], column)
            store(grad_centres, item, column, update)
            store(centres, item, column, load_line(table, entities[item], column))
    for item in range(batch_size):
        for column in range(0, table.shape[1], CACHE_LINE_FLOATS):
            centre, entity = load_line(centres, item, column), entities[item]
            store(table, entity, column, load_line(table, entity, column) + load_line(grad_centres, item, column))
            for slot in range(context_count):
                node = contexts[item, slot]
                store(table, node, column, load_line(table, node, column) + slopes[item, slot] * centre)


class Embeddings:
    """One vector for each entity, then each pattern. A step costs the same however large the graph is."""

    def __init__(self, graph: Graph, width: int, rng: np.random.Generator) -> None:
        self.entity_count, self._pattern_count = graph.counts.shape
        # The last vector is a dummy pattern, which replaces a negative that really occurs with the entity.
        self._table = _allocate_rows(self.entity_count + self._pattern_count + 1, width)
        self.vectors = self._table[:, :width]
        self.vectors[:] = rng.uniform(-np.sqrt(6 / width), np.sqrt(6 / width), self.vectors.shape)
        edges, counts_csc = graph.counts.tocoo(), graph.counts.tocsc()
        self._edges = np.stack([edges.row, edges.col]).astype(np.int32)
        self._cumulative_counts = edges.data.cumsum()
        self.occurrence_count = int(edges.data.sum())
        signatures = np.zeros(self._pattern_count, dtype=np.int64)
        np.bitwise_or.at(signatures, edges.col, 1 << edges.row.astype(np.int64) % 63)
        self._adjacency = counts_csc.indptr.astype(np.int32), counts_csc.indices.astype(np.int32), signatures
        hub_fraction = graph.counts.sum(axis=1).max() / self.occurrence_count
        self._max_batch_fraction, self._rng = max(1 / self._pattern_count, hub_fraction / HUB_TOLERANCE), rng

    def sample_occurrences(self, count: int) -> np.ndarray:
        """Return the (2, count) entities and patterns of `count` occurrences, drawn without replacement."""
        occurrences = np.sort(self._rng.choice(self.occurrence_count, count, replace=False, shuffle=False))
        return self._edges.take(
            self._rng.permutation(self._cumulative_counts.searchsorted(occurrences, side="right")), axis=1
        )

    def sample_contexts(self, entities: np.ndarray, patterns: np.ndarray, negatives: int) -> np.ndarray:
        """Return (batch, 1 + negatives) node indices: the true pattern, then uniformly drawn patterns."""
        contexts = self._rng.integers(self._pattern_count, size=(len(entities), 1 + negatives), dtype=np.int32)
        _resolve_negatives(entities, patterns, *self._adjacency, self.entity_count, contexts)
        return contexts

    def take_step(self, entities: np.ndarray, contexts: np.ndarray, rate: float, pools: PoolObjective | None) -> None:
        """Ascend J_sg, the batch mean of log σ(e·p) + Σ log σ(−e·q), and J_pool if there are `pools`."""
        pool_step = rate * pools.compute_gradient(self._table, self.vectors.shape[1]) if pools else None
        _ascend_skip_gram(self._table, entities, contexts, rate / len(entities))
        if pools:
            self._table[pools.nodes] += pool_step

    def train(self, epochs: int, config: EmbootConfig, pools: PoolObjective | None = None) -> None:
        # A node moves by the rate, times its share of a batch, for each of the negatives.
        rate = min(config.learning_rate, max(1, 1 / (self._max_batch_fraction * max(1, config.negatives))))
        for _ in range(epochs):
            entities, patterns = self.sample_occurrences(config.get_epoch_size(self.occurrence_count))
            for start in range(0, len(entities), config.batch_size):
                batch = slice(start, start + config.batch_size)
                contexts = self.sample_contexts(entities[batch], patterns[batch], config.negatives)
                self.take_step(entities[batch], contexts, rate, pools)
        if not np.isfinite(self.vectors).all():
            raise FloatingPointError(f"the embeddings diverged at learning_rate={config.learning_rate}; lower it")
