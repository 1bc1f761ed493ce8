"""Counting the picks that share a pattern with each entity. A set of one category's picks is the bits of an int32.

The atomic operations are an OR and a minimum of integers, so their order does not change the result.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness_methods.nn.kernels.cuda.tiles import MAX_SLOTS, SLOTS, kernel
from harness_methods.nn.kernels.edges import Edges

BLOCK_NODES, BLOCK_EDGES, BLOCK_DEGREE = tl.constexpr(2048), tl.constexpr(512), tl.constexpr(128)


@kernel
def _mark_patterns(
    penalties: tl.tensor,
    new_penalties: tl.tensor,
    pattern_bits: tl.tensor,
    entity_bits: tl.tensor,
    entity_count: tl.int32,
    pattern_count: tl.int32,
    entities: tl.tensor,
    filled: tl.tensor,
    slot_count: tl.int32,
    pointers: tl.tensor,
    edge_patterns: tl.tensor,
    taken: tl.float32,
) -> None:
    """Program (b, c) initialises block b of category c's rows, and then sets what the picks change in that block."""
    block, category, slots = tl.program_id(0), tl.program_id(1), tl.arange(0, SLOTS)
    category_slots = category * slot_count + slots
    is_filled = tl.load(filled + category_slots, slots < slot_count, 0) != 0
    category_picks = tl.load(entities + category_slots, slots < slot_count, 0)
    starts, stops = (
        tl.load(pointers + category_picks, is_filled, 0),
        tl.load(pointers + category_picks + 1, is_filled, 0),
    )
    nodes, row = block * BLOCK_NODES + tl.arange(0, BLOCK_NODES), category * entity_count
    tl.store(new_penalties + row + nodes, tl.load(penalties + row + nodes, nodes < entity_count), nodes < entity_count)
    tl.store(entity_bits + row + nodes, 0, nodes < entity_count)
    tl.store(pattern_bits + category * pattern_count + nodes, 0, nodes < pattern_count)
    tl.debug_barrier()
    pick_count = tl.num_programs(1) * slot_count
    for first_pick in range(0, pick_count, BLOCK_EDGES):
        indices = first_pick + tl.arange(0, BLOCK_EDGES)
        picks = tl.load(entities + indices, indices < pick_count, 0)
        is_taken = (tl.load(filled + indices, indices < pick_count, 0) != 0) & (picks // BLOCK_NODES == block)
        tl.store(new_penalties + row + picks, taken, is_taken)
    bits = tl.full((SLOTS, BLOCK_DEGREE), 1, tl.int32) << slots[:, None]
    for offset in range(0, tl.max(stops - starts), BLOCK_DEGREE):
        edges = starts[:, None] + offset + tl.arange(0, BLOCK_DEGREE)[None, :]
        patterns = tl.load(edge_patterns + edges, edges < stops[:, None], 0)
        is_marked = (edges < stops[:, None]) & (patterns // BLOCK_NODES == block)
        tl.atomic_or(pattern_bits + category * pattern_count + patterns, bits, is_marked, sem="relaxed")


@triton.jit
def _count_bits(bits: tl.tensor) -> tl.tensor:
    """Return the number of set bits. Triton's interpreter lacks the intrinsic."""
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return (((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24


@kernel
def _mark_entities(
    penalties: tl.tensor,
    new_penalties: tl.tensor,
    pattern_bits: tl.tensor,
    entity_bits: tl.tensor,
    entity_count: tl.int32,
    pattern_count: tl.int32,
    edge_entities: tl.tensor,
    edge_patterns: tl.tensor,
    edge_count: tl.int32,
    match: tl.float32,
    taken: tl.float32,
) -> None:
    """The last edge to reach an entity sees all its bits, and so computes its final penalty, which is the highest."""
    edges, category = tl.program_id(0) * BLOCK_EDGES + tl.arange(0, BLOCK_EDGES), tl.program_id(1)
    is_edge = edges < edge_count
    offsets = category * entity_count + tl.load(edge_entities + edges, is_edge, 0)
    bits = tl.load(pattern_bits + category * pattern_count + tl.load(edge_patterns + edges, is_edge, 0), is_edge, 0)
    old = tl.load(penalties + offsets, is_edge, 0.0)
    is_raised = (bits != 0) & (old < 0) & (tl.load(new_penalties + offsets, is_edge, 0.0) > taken)
    bits |= tl.atomic_or(entity_bits + offsets, bits, is_raised, sem="relaxed")
    new = tl.minimum(old + _count_bits(bits).to(tl.float32) * match, 0.0)
    # Among floats that are at most +0, the highest has the lowest unsigned bits.
    targets = (new_penalties + offsets).to(tl.pointer_type(tl.uint32), bitcast=True)
    tl.atomic_min(targets, new.to(tl.uint32, bitcast=True), is_raised, sem="relaxed")


def count_matches(
    penalties: Tensor, links: Edges, entities: Tensor, filled: Tensor, min_match: int, match: float, taken: float
) -> Tensor:
    (category_count, slot_count), (entity_count, pattern_count) = entities.shape, links.shape
    if slot_count > MAX_SLOTS or category_count * max(links.shape) >= 2**31:
        return NotImplemented
    new_penalties = penalties.new_empty(penalties.shape)
    bits = (penalties.new_empty(category_count, size, dtype=torch.int32) for size in (pattern_count, entity_count))
    tables = penalties.contiguous(), new_penalties, *bits, entity_count, pattern_count
    picks = entities.contiguous(), filled.contiguous(), slot_count
    _mark_patterns[triton.cdiv(max(links.shape), BLOCK_NODES.value), category_count](
        *tables, *picks, links.pointers, links.sources, taken, num_warps=8
    )
    _mark_entities[triton.cdiv(len(links), BLOCK_EDGES.value), category_count](
        *tables, links.targets, links.sources, len(links), match, taken
    )
    return new_penalties
