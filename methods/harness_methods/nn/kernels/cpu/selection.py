"""CPU kernels for a decoder's step: assigning and ranking entities, and counting their matches with the picks."""

import numpy as np
import torch
from torch import Tensor

from harness_methods.kernels.simd import FLOATS, INDICES, TABLE, kernel
from harness_methods.nn.kernels.edges import Edges

SLOT_ENTITIES, FILLED = "int64[:, ::1]", "boolean[:, ::1]"


@kernel(TABLE, TABLE, TABLE, FLOATS, INDICES, TABLE, SLOT_ENTITIES)
def _select_top_entities(
    assignment: np.ndarray,
    ranking: np.ndarray,
    penalties: np.ndarray,
    maxima: np.ndarray,
    assigned_categories: np.ndarray,
    values: np.ndarray,
    entities: np.ndarray,
) -> None:
    for category in range(len(assignment)):
        for entity in range(len(maxima)):
            value = assignment[category, entity] + penalties[category, entity]
            is_higher = value > maxima[entity]
            assigned_categories[entity] = category if is_higher else assigned_categories[entity]
            maxima[entity] = value if is_higher else maxima[entity]
    last = values.shape[1] - 1
    for entity, assigned in enumerate(assigned_categories):
        value = ranking[assigned, entity] + penalties[assigned, entity]
        if value > values[assigned, last]:
            slot = last
            while slot > 0 and values[assigned, slot - 1] < value:
                values[assigned, slot], entities[assigned, slot] = (
                    values[assigned, slot - 1],
                    entities[assigned, slot - 1],
                )
                slot -= 1
            values[assigned, slot], entities[assigned, slot] = value, entity


def assign_and_rank(
    assignment: Tensor, ranking: Tensor, penalties: Tensor, slot_count: int, min_value: float
) -> tuple[Tensor, Tensor]:
    category_count, entity_count = ranking.shape
    values = np.full((category_count, slot_count), min_value, np.float32)
    entities = np.zeros(values.shape, np.int64)
    maxima, assigned_categories = np.full(entity_count, min_value, np.float32), np.zeros(entity_count, np.int32)
    tables = (table.contiguous().numpy() for table in (assignment, ranking, penalties))
    _select_top_entities(*tables, maxima, assigned_categories, values, entities)
    return torch.from_numpy(entities), torch.from_numpy(values > min_value)


@kernel(SLOT_ENTITIES, FILLED, *[INDICES] * 6, "int64", "float32", "float32", TABLE)
def _update_penalties(
    entities: np.ndarray,
    filled: np.ndarray,
    entity_pointers: np.ndarray,
    patterns: np.ndarray,
    pattern_pointers: np.ndarray,
    neighbours: np.ndarray,
    visit_counts: np.ndarray,
    last_reached_from: np.ndarray,
    min_match: int,
    match: float,
    taken: float,
    penalties: np.ndarray,
) -> None:
    for category in range(len(entities)):
        for pattern in range(len(visit_counts)):
            visit_counts[pattern] = 0
        for slot in range(entities.shape[1]):
            if not filled[category, slot]:
                continue
            member = entities[category, slot]
            for edge in range(entity_pointers[member], entity_pointers[member + 1]):
                pattern = patterns[edge]
                visit_counts[pattern] += 1
                if visit_counts[pattern] > min_match:  # Its entities are already candidates, so a hub is skipped.
                    continue
                for reverse_edge in range(pattern_pointers[pattern], pattern_pointers[pattern + 1]):
                    neighbour = neighbours[reverse_edge]
                    gain = match * np.float32(last_reached_from[neighbour] != member)
                    penalties[category, neighbour] = min(penalties[category, neighbour] + gain, np.float32(0))
                    last_reached_from[neighbour] = member
            for other_category in range(len(penalties)):
                penalties[other_category, member] += taken
        for entity in range(len(last_reached_from)):
            last_reached_from[entity] = -1


def count_matches(
    penalties: Tensor, edges: Edges, entities: Tensor, filled: Tensor, min_match: int, match: float, taken: float
) -> Tensor:
    """Return the updated `penalties`. It visits only the picks' edges, where the equation sums over all edges."""
    updated, (size, patterns) = penalties.clone(), edges.shape
    tensors = entities, filled, edges.pointers, edges.sources, edges.reversed.pointers, edges.reversed.sources
    scratch = np.empty(patterns, np.int32), np.full(size, -1, np.int32)
    _update_penalties(
        *(tensor.contiguous().numpy() for tensor in tensors), *scratch, min_match, match, taken, updated.numpy()
    )
    return updated
