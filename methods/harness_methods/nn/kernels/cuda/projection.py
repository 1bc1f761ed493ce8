"""The projections of attention, for two tables of nodes in one launch.

The result is (nodes, 4, MAX_WIDTH): each node's query, residual, key and value. Projection 4t + i is part i of table
t. Attention in one direction needs only the first two parts of table 0 and the last two of table 1.
"""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness_methods.nn.kernels.cpu.dense import AttentionWeights
from harness_methods.nn.kernels.cuda.tiles import (
    MAX_WIDTH,
    WIDTH,
    kernel,
    load_matrix,
    load_rows,
    load_vector,
    multiply,
    select_pointer,
)

QUERY, RESIDUAL, KEY, VALUE, PARTS = map(tl.constexpr, range(5))
BLOCK_ROWS = tl.constexpr(64)
MAX_PARTIALS, SUMMED_ROWS = tl.constexpr(32), tl.constexpr(4)
"""The most programs that share the sum of one weight's gradient, and the rows of it that one program finishes."""
PARTIAL_SIZE = tl.constexpr((MAX_WIDTH + 1) * MAX_WIDTH)
"""The gradient of a weight, and then that of its bias."""


@triton.jit
def _is_used(projection: tl.tensor, direction_count: tl.tensor) -> tl.tensor:
    return (direction_count == 2) | (projection % PARTS // KEY == projection // PARTS)


@triton.jit
def _load_scale(epsilons: tl.tuple, projection: tl.tensor) -> tl.tensor:
    """Return 1 + ε for a residual, and 1 for any other projection."""
    return 1 + tl.load(select_pointer(epsilons, projection // PARTS), projection % PARTS == RESIDUAL, 0.0)


@triton.jit
def _locate_part(parts: tl.tensor, nodes: tl.tensor, projection: tl.tensor) -> tl.tensor:
    return parts + (nodes[:, None] * PARTS + projection % PARTS) * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def _assign_rows(block: tl.tensor, first_count: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the index of the table that `block` belongs to, and the block's rows in that table."""
    first_blocks = tl.cdiv(first_count, BLOCK_ROWS)
    table = (block >= first_blocks).to(tl.int32)
    return table, (block - table * first_blocks) * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)


@kernel
def _project(
    tables: tl.tuple,
    weights: tl.tuple,
    epsilons: tl.tuple,
    first_count: tl.int32,
    second_count: tl.int32,
    first_width: tl.int32,
    second_width: tl.int32,
    width: tl.int32,
    direction_count: tl.int32,
    biases: tl.tensor,
    parts: tl.tensor,
) -> None:
    """Program (b, 0) computes the queries and residuals of block b, and program (b, 1) its keys and values."""
    table, rows = _assign_rows(tl.program_id(0), first_count)
    row_count = tl.where(table == 0, first_count, second_count)
    input_width = tl.where(table == 0, first_width, second_width)
    first_projection = table * PARTS + tl.program_id(1) * KEY
    if _is_used(first_projection, direction_count):
        inputs = load_rows(select_pointer(tables, table), rows, row_count, input_width)
        for offset in tl.static_range(2):
            projection = first_projection + offset
            weight = load_matrix(select_pointer(weights, projection), width, input_width)
            outputs = multiply(inputs, tl.trans(weight)) * _load_scale(epsilons, projection)
            if biases is not None:
                outputs += load_vector(biases + projection * width, width)[None, :]
            tl.store(_locate_part(parts, table * first_count + rows, projection), outputs, rows[:, None] < row_count)


@kernel
def _sum_weight_grads(
    tables: tl.tuple,
    first_count: tl.int32,
    second_count: tl.int32,
    first_width: tl.int32,
    second_width: tl.int32,
    direction_count: tl.int32,
    grad_parts: tl.tensor,
    partial_sums: tl.tensor,
    has_biases: tl.constexpr,
) -> None:
    """Program (j, p) sums the gradient of projection j over its share of the blocks of rows."""
    projection, columns = tl.program_id(0), tl.arange(0, WIDTH)
    table = projection // PARTS
    row_count = tl.where(table == 0, first_count, second_count) * _is_used(projection, direction_count)
    input_width = tl.where(table == 0, first_width, second_width)
    grad_weight, grad_bias = tl.zeros((WIDTH, WIDTH), tl.float32), tl.zeros((WIDTH,), tl.float32)
    for start in range(tl.program_id(1) * BLOCK_ROWS, row_count, tl.num_programs(1) * BLOCK_ROWS):
        rows = start + tl.arange(0, BLOCK_ROWS)
        grads = tl.load(
            _locate_part(grad_parts, table * first_count + rows, projection), rows[:, None] < row_count, 0.0
        )
        grad_weight += multiply(tl.trans(grads), load_rows(select_pointer(tables, table), rows, row_count, input_width))
        if has_biases:
            grad_bias += tl.sum(grads, 0)
    pointers = partial_sums + (projection * tl.num_programs(1) + tl.program_id(1)) * PARTIAL_SIZE + columns
    tl.store(pointers[None, :] + columns[:, None] * WIDTH, grad_weight)
    tl.store(pointers + WIDTH * WIDTH, grad_bias)


@kernel
def _add_partial_sums(
    partial_sums: tl.tensor,
    weights: tl.tuple,
    epsilons: tl.tuple,
    partial_count: tl.int32,
    first_width: tl.int32,
    second_width: tl.int32,
    width: tl.int32,
    grad_weights: tl.tensor,
    grad_biases: tl.tensor,
    grad_epsilon_terms: tl.tensor,
) -> None:
    """Program (j, b) finishes block b of projection j's weight gradient. The last program finishes the bias's."""
    projection, block, columns = tl.program_id(0), tl.program_id(1), tl.arange(0, WIDTH)[None, :]
    input_width, is_bias = tl.where(projection < PARTS, first_width, second_width), block == tl.num_programs(1) - 1
    rows, partials = block * SUMMED_ROWS + tl.arange(0, SUMMED_ROWS), tl.arange(0, MAX_PARTIALS)[:, None, None]
    offsets = tl.where(is_bias, WIDTH, rows)[:, None] * WIDTH + columns
    pointers = partial_sums + (projection * partial_count + partials) * PARTIAL_SIZE + offsets[None, :, :]
    total = tl.sum(tl.load(pointers, partials < partial_count, 0.0), 0)
    if is_bias:
        tl.store(grad_biases + projection * width + columns, tl.max(total, 0, keep_dims=True), columns < width)
    else:
        outputs = grad_weights + projection * WIDTH * WIDTH + rows[:, None] * input_width + columns
        tl.store(outputs, total * _load_scale(epsilons, projection), (rows[:, None] < width) & (columns < input_width))
        if projection % PARTS == RESIDUAL:
            terms = total * load_rows(select_pointer(weights, projection), rows, width, input_width)
            tl.store(grad_epsilon_terms + projection // PARTS * (tl.num_programs(1) - 1) + block, tl.sum(terms))


@kernel
def _compute_table_grads(
    grad_tables: tl.tuple,
    weights: tl.tuple,
    epsilons: tl.tuple,
    first_count: tl.int32,
    second_count: tl.int32,
    first_width: tl.int32,
    second_width: tl.int32,
    width: tl.int32,
    direction_count: tl.int32,
    grad_parts: tl.tensor,
) -> None:
    table, rows = _assign_rows(tl.program_id(0), first_count)
    is_row = rows[:, None] < tl.where(table == 0, first_count, second_count)
    input_width, columns = tl.where(table == 0, first_width, second_width), tl.arange(0, WIDTH)[None, :]
    first_projection = table * tl.where(direction_count == 2, PARTS, PARTS + KEY)
    total = tl.zeros((BLOCK_ROWS, WIDTH), tl.float32)
    for offset in range(2 * direction_count):
        projection = first_projection + offset
        grads = tl.load(_locate_part(grad_parts, table * first_count + rows, projection), is_row, 0.0)
        weight = load_matrix(select_pointer(weights, projection), width, input_width)
        total += multiply(grads, weight * _load_scale(epsilons, projection))
    pointers = select_pointer(grad_tables, table) + rows[:, None] * input_width + columns
    tl.store(pointers, total, is_row & (columns < input_width))


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, direction_count: int, biases: Tensor | None, *tensors: Tensor) -> Tensor:
        """`tensors` is the two tables, the two ε, and the eight weights."""
        tables, epsilons, weights = tensors[:2], tensors[2:4], tensors[4:]
        parts = tables[0].new_empty(sum(map(len, tables)), PARTS.value, MAX_WIDTH)
        ctx.sizes = *map(len, tables), *(table.shape[1] for table in tables)
        ctx.block_count = sum(triton.cdiv(len(table), BLOCK_ROWS.value) for table in tables)
        ctx.direction_count, ctx.has_biases = direction_count, biases is not None
        ctx.save_for_backward(*tensors)
        sizes = *ctx.sizes, len(weights[0]), direction_count
        _project[ctx.block_count, 2](tables, weights, epsilons, *sizes, biases, parts)
        return parts

    @staticmethod
    def backward(ctx: Any, grad_parts: Tensor) -> tuple[Tensor | None, ...]:
        tensors = ctx.saved_tensors
        tables, epsilons, weights = tensors[:2], tensors[2:4], tensors[4:]
        count, width = len(weights), len(weights[0])
        partial_count = min(MAX_PARTIALS.value, triton.cdiv(max(ctx.sizes[:2]), BLOCK_ROWS.value))
        partial_sums = grad_parts.new_empty(count, partial_count, PARTIAL_SIZE.value)
        _sum_weight_grads[count, partial_count](
            tables, *ctx.sizes, ctx.direction_count, grad_parts, partial_sums, ctx.has_biases, num_stages=1
        )
        block_count = triton.cdiv(width, SUMMED_ROWS.value)
        outputs = [grad_parts.new_empty(shape) for shape in ((count, MAX_WIDTH**2), (count, width), (2, block_count))]
        _add_partial_sums[count, block_count + 1](
            partial_sums, weights, epsilons, partial_count, *ctx.sizes[2:], width, *outputs, num_warps=8
        )
        flat_grads, grad_biases, grad_epsilon_terms = outputs
        grad_weights = [flat[: each.numel()].view_as(each) for flat, each in zip(flat_grads, weights, strict=True)]
        grad_tables: tuple[Tensor | None, ...] = None, None
        if any(ctx.needs_input_grad[2:4]):
            grad_tables = tuple(map(torch.empty_like, tables))
            _compute_table_grads[(ctx.block_count,)](
                grad_tables, weights, epsilons, *ctx.sizes, width, ctx.direction_count, grad_parts, num_stages=1
            )
        return None, grad_biases if ctx.has_biases else None, *grad_tables, *grad_epsilon_terms.sum(1), *grad_weights


def project(tables: Sequence[Tensor], directions: Sequence[AttentionWeights]) -> Tensor:
    """Return the four parts of each node of two `tables`. `directions[t]` has the weights that update table t."""
    weights: list[Tensor] = []
    biases: list[Tensor | None] = []
    epsilons: list[Tensor] = []
    for table in range(2):
        incoming, outgoing = directions[table % len(directions)], directions[(1 - table) % len(directions)]
        residual = torch.zeros_like(incoming.query.weight) if incoming.residual is None else incoming.residual
        target_weights, source_weights = [incoming.query.weight, residual], [outgoing.key, outgoing.value.weight]
        if len(directions) == 1:  # The unused pair is a placeholder of the table's width.
            target_weights, source_weights = (
                (target_weights, [target_weights[0].detach()] * 2)
                if table == 0
                else ([source_weights[0].detach()] * 2, source_weights)
            )
        weights += [weight.contiguous() for weight in target_weights + source_weights]
        biases += [incoming.query.bias, None, None, outgoing.value.bias]
        epsilons.append(residual.new_zeros(()) if incoming.epsilon is None else incoming.epsilon)
    stacked_biases = None
    if any(bias is not None for bias in biases):
        zero = weights[0].new_zeros(len(weights[0]))
        stacked_biases = torch.stack([zero if bias is None else bias for bias in biases])
    return _Project.apply(len(directions), stacked_biases, *(each.contiguous() for each in tables), *epsilons, *weights)
