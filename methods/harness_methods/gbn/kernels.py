"""The compiled loop that chooses GBN's two-hop edges."""

from heapq import heappop, heappush, heappushpop
from typing import Any

import numpy as np

from harness_methods.kernels.simd import kernel

MIN_SUPPORT = 2
# Counting every neighbour of a hub's entities is cubic. Above this count, neighbours are subsampled evenly.
MAX_NEIGHBOURS = 64


@kernel(*["int64[::1]"] * 4, "int64", "int64", "int64")
def find_two_hop_edges(
    neighbour_offsets: np.ndarray,
    neighbours: np.ndarray,
    pattern_offsets: np.ndarray,
    patterns: np.ndarray,
    first_entity: int,
    pattern_count: int,
    max_count: int,
) -> np.ndarray:
    """Return (edges, 2): for each entity, up to `max_count` new patterns, by descending support and then by index.

    A pattern's support is the number of the entity's neighbours that have it. Both inputs are CSR matrices: the
    neighbours of the entities from `first_entity` on, and the patterns of all entities.
    """
    support, reached, edges = np.zeros(pattern_count, np.int64), np.empty(pattern_count, np.int64), []
    for row in range(len(neighbour_offsets) - 1):
        entity, reached_count = first_entity + row, 0
        row_neighbours = neighbours[neighbour_offsets[row] : neighbour_offsets[row + 1]]
        for neighbour in row_neighbours[:: max(1, -(-len(row_neighbours) // MAX_NEIGHBOURS))]:
            for pattern in patterns[pattern_offsets[neighbour] : pattern_offsets[neighbour + 1]]:
                if not support[pattern]:
                    reached[reached_count] = pattern
                    reached_count += 1
                support[pattern] += 1
        for pattern in patterns[pattern_offsets[entity] : pattern_offsets[entity + 1]]:
            support[pattern] = 0
        # A min-heap of (support, -pattern). Numba infers the element type from the comprehension.
        best: list[tuple[Any, Any]] = [(0, 0) for _ in range(0)]
        for pattern in reached[:reached_count]:
            item, support[pattern] = (support[pattern], -pattern), 0
            if item[0] >= MIN_SUPPORT:
                if len(best) < max_count:
                    heappush(best, item)
                else:
                    heappushpop(best, item)
        for _, negated_pattern in [heappop(best) for _ in range(len(best))][::-1]:
            edges.append((entity, -negated_pattern))
    return np.array(edges).reshape(-1, 2)
