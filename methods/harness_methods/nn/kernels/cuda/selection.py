"""Choosing each category's picks: the noise of a draw, the assignment of entities to categories, and the ranking."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness_methods.nn.kernels.cuda.tiles import MAX_SLOTS, SLOTS, kernel

BLOCK_SIZE = tl.constexpr(64)
"""The entities of one program. A category's best k entities lie in its k blocks with the highest maxima."""
MAX_BLOCKS = tl.constexpr(512)
"""With more blocks, or more than MAX_SLOTS picks, `torch.topk` does the ranking."""
BLOCK_CATEGORIES = tl.constexpr(16)
MIN_KEY, MAX_INDEX = tl.constexpr(-(2**63)), tl.constexpr(2**31 - 1)


@triton.jit
def _locate_tile(
    first_category: tl.tensor, category_count: tl.tensor, entity_count: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Return the offsets of this program's entities in some rows of a (categories, entities) table, and their mask."""
    categories = first_category + tl.arange(0, BLOCK_CATEGORIES)[:, None]
    entities = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[None, :]
    return categories * entity_count + entities, (categories < category_count) & (entities < entity_count)


@triton.jit
def _load_gumbel(uniforms: tl.tensor, is_valid: tl.tensor) -> tl.tensor:
    return -tl.log(-tl.log(tl.maximum(tl.load(uniforms, is_valid, 0.5), 1e-20)))


@kernel
def _perturb(
    scores: tl.tensor,
    ranking: tl.tensor,
    uniforms: tl.tensor,
    assignment: tl.tensor,
    category_count: tl.int32,
    entity_count: tl.int32,
    log_floor: tl.float32,
) -> None:
    """`ranking` comes as the log-softmax of `scores` over the entities, and is changed in place."""
    entities = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[None, :]
    maxima, totals = tl.full((1, BLOCK_SIZE), -1e38, tl.float32), tl.zeros((1, BLOCK_SIZE), tl.float32)
    for first_category in range(0, category_count, BLOCK_CATEGORIES):
        offsets, is_valid = _locate_tile(first_category, category_count, entity_count)
        values = tl.load(scores + offsets, is_valid, -1e38)
        new_maxima = tl.maximum(maxima, tl.max(values, 0, keep_dims=True))
        totals = totals * tl.exp(maxima - new_maxima) + tl.sum(tl.exp(values - new_maxima), 0, keep_dims=True)
        maxima = new_maxima
    ranking_noise = _load_gumbel(uniforms + category_count * entity_count + entities, entities < entity_count)
    for first_category in range(0, category_count, BLOCK_CATEGORIES):
        offsets, is_valid = _locate_tile(first_category, category_count, entity_count)
        values = tl.maximum(tl.load(scores + offsets, is_valid, -1e38) - maxima - tl.log(totals), log_floor)
        tl.store(assignment + offsets, values + _load_gumbel(uniforms + offsets, is_valid), is_valid)
        values = tl.maximum(tl.load(ranking + offsets, is_valid, 0.0), log_floor)
        tl.store(ranking + offsets, values + ranking_noise, is_valid)


def perturb_scores(scores: Tensor, uniforms: Tensor, floor: float) -> tuple[Tensor, Tensor]:
    if uniforms.numel() > MAX_INDEX.value:
        return NotImplemented
    scores = scores.contiguous()
    assignment, ranking = torch.empty_like(scores), scores.log_softmax(1)
    block_count = triton.cdiv(scores.shape[1], BLOCK_SIZE.value)
    _perturb[(block_count,)](scores, ranking, uniforms.contiguous(), assignment, *scores.shape, math.log(floor))
    return assignment, ranking


@kernel
def _assign(
    assignment: tl.tensor,
    ranking: tl.tensor,
    penalties: tl.tensor,
    assigned_values: tl.tensor,
    block_maxima: tl.tensor,
    category_count: tl.int32,
    entity_count: tl.int32,
    min_value: tl.float32,
) -> None:
    """Store each entity's value in its category's row of `assigned_values`, and `min_value` in the other rows."""
    rows = tl.arange(0, BLOCK_CATEGORIES)[:, None]
    maxima, assigned = tl.full((1, BLOCK_SIZE), -float("inf"), tl.float32), tl.zeros((1, BLOCK_SIZE), tl.int32)
    for first_category in range(0, category_count, BLOCK_CATEGORIES):
        offsets, is_valid = _locate_tile(first_category, category_count, entity_count)
        values = tl.load(assignment + offsets, is_valid, -float("inf")) + tl.load(penalties + offsets, is_valid, 0.0)
        new_maxima = tl.max(values, 0, keep_dims=True)
        new_assigned = tl.min(tl.where(values == new_maxima, first_category + rows, MAX_INDEX), 0, keep_dims=True)
        maxima, assigned = tl.maximum(maxima, new_maxima), tl.where(new_maxima > maxima, new_assigned, assigned)
    for first_category in range(0, category_count, BLOCK_CATEGORIES):
        offsets, is_valid = _locate_tile(first_category, category_count, entity_count)
        values = tl.load(ranking + offsets, is_valid, 0.0) + tl.load(penalties + offsets, is_valid, 0.0)
        categories = first_category + rows
        values = tl.where(is_valid & (categories == assigned) & (values > min_value), values, min_value)
        tl.store(assigned_values + offsets, values, is_valid)
        pointers = block_maxima + categories * tl.num_programs(0) + tl.program_id(0)
        tl.store(pointers, tl.max(values, 1, keep_dims=True), categories < category_count)


@triton.jit
def _select_top(values: tl.tensor, indices: tl.tensor, count: tl.tensor, min_value: tl.tensor) -> tl.tensor:
    """Return the indices of the `count` highest values above `min_value`, then −1. A tie goes to the lower index."""
    bits = values.to(tl.int32, bitcast=True)
    ordered_bits = bits ^ ((bits >> 31) & MAX_INDEX)
    keys = tl.where(values > min_value, (ordered_bits.to(tl.int64) << 32) | (indices ^ MAX_INDEX).to(tl.int64), MIN_KEY)
    top_keys = tl.full((SLOTS,), MIN_KEY, tl.int64)
    for slot in range(count):
        top_key = tl.max(keys)
        top_keys = tl.where(tl.arange(0, SLOTS) == slot, top_key, top_keys)
        keys = tl.where(keys == top_key, MIN_KEY, keys)
    return tl.where(top_keys > MIN_KEY, (top_keys & MAX_INDEX).to(tl.int32) ^ MAX_INDEX, -1)


@kernel
def _rank(
    assigned_values: tl.tensor,
    block_maxima: tl.tensor,
    entities: tl.tensor,
    filled: tl.tensor,
    entity_count: tl.int32,
    slot_count: tl.int32,
    min_value: tl.float32,
) -> None:
    category, blocks, block_count = tl.program_id(0), tl.arange(0, MAX_BLOCKS), tl.cdiv(entity_count, BLOCK_SIZE)
    maxima = tl.load(block_maxima + category * block_count + blocks, blocks < block_count, -float("inf"))
    top_blocks = _select_top(maxima, blocks, slot_count, min_value)
    candidates = tl.reshape(top_blocks[:, None] * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)[None, :], (SLOTS * BLOCK_SIZE,))
    is_valid = (candidates >= 0) & (candidates < entity_count)
    values = tl.load(assigned_values + category * entity_count + candidates, is_valid, -float("inf"))
    picks, slots = _select_top(values, candidates, slot_count, min_value), tl.arange(0, SLOTS)
    tl.store(entities + category * slot_count + slots, tl.maximum(picks, 0), slots < slot_count)
    tl.store(filled + category * slot_count + slots, picks >= 0, slots < slot_count)


def assign_and_rank(
    assignment: Tensor, ranking: Tensor, penalties: Tensor, slot_count: int, min_value: float
) -> tuple[Tensor, Tensor]:
    if ranking.numel() > MAX_INDEX.value:
        return NotImplemented
    (category_count, entity_count), block_count = ranking.shape, triton.cdiv(ranking.shape[1], BLOCK_SIZE.value)
    assigned_values, block_maxima = ranking.new_empty(ranking.shape), ranking.new_empty(category_count, block_count)
    inputs = (table.contiguous() for table in (assignment, ranking, penalties))
    _assign[(block_count,)](*inputs, assigned_values, block_maxima, category_count, entity_count, min_value)
    if slot_count > MAX_SLOTS or block_count > MAX_BLOCKS.value:
        top = assigned_values.topk(slot_count)
        return top.indices, top.values > min_value
    entities = ranking.new_empty(category_count, slot_count, dtype=torch.int64)
    filled = torch.empty_like(entities, dtype=torch.bool)
    _rank[(category_count,)](assigned_values, block_maxima, entities, filled, entity_count, slot_count, min_value)
    return entities, filled
