"""BootstrapGAN's bilinear scores, their standardisation, and their log-probabilities."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from harness_methods.nn.kernels.cuda.tiles import MAX_ROWS, MAX_WIDTH, kernel, load_matrix, load_rows, multiply

BLOCK_ENTITIES, BLOCK_CATEGORIES, BLOCK_PICKS = tl.constexpr(64), tl.constexpr(16), tl.constexpr(256)
BLOCK_COLUMNS = tl.constexpr(8192)
"""The scores of one row that a program reads at a time."""
WARP_COUNT = 16


@kernel
def _score(
    states: tl.tensor,
    form: tl.tensor,
    embeddings: tl.tensor,
    scores: tl.tensor,
    category_count: tl.int32,
    entity_count: tl.int32,
    width: tl.int32,
) -> None:
    entities = tl.program_id(0) * BLOCK_ENTITIES + tl.arange(0, BLOCK_ENTITIES)
    categories = tl.program_id(1) * BLOCK_CATEGORIES + tl.arange(0, BLOCK_CATEGORIES)
    keys = load_rows(embeddings, entities, entity_count, width)
    queries = multiply(load_rows(states, categories, category_count, width), load_matrix(form, width, width))
    pointers = scores + categories[None, :].to(tl.int64) * entity_count + entities[:, None]
    is_valid = (categories[None, :] < category_count) & (entities[:, None] < entity_count)
    tl.store(pointers, multiply(keys, tl.trans(queries)), is_valid)


def compute_bilinear_scores(states: Tensor, form: Tensor, embeddings: Tensor) -> Tensor:
    (category_count, width), entity_count = states.shape, len(embeddings)
    if torch.is_grad_enabled() or width > MAX_WIDTH or entity_count > MAX_ROWS:
        return NotImplemented
    scores = states.new_empty(category_count, entity_count)
    grid = triton.cdiv(entity_count, BLOCK_ENTITIES.value), triton.cdiv(category_count, BLOCK_CATEGORIES.value)
    _score[grid](*(tensor.contiguous() for tensor in (states, form, embeddings)), scores, *scores.shape, width)
    return scores


@kernel
def _measure_rows(scores: tl.tensor, moments: tl.tensor, entity_count: tl.int32) -> None:
    """Stores each row's mean, its sum of squared deviations, and its maximum."""
    row = scores + tl.program_id(0).to(tl.int64) * entity_count
    shift = tl.load(row)  # Any value of the row keeps the sum of squares from cancelling.
    sums, squares = tl.zeros((BLOCK_COLUMNS,), tl.float32), tl.zeros((BLOCK_COLUMNS,), tl.float32)
    peaks = tl.zeros((BLOCK_COLUMNS,), tl.float32)
    for start in range(0, entity_count, BLOCK_COLUMNS):
        columns = start + tl.arange(0, BLOCK_COLUMNS)
        values = tl.where(columns < entity_count, tl.load(row + columns, columns < entity_count, 0.0) - shift, 0.0)
        sums, squares, peaks = sums + values, squares + values * values, tl.maximum(peaks, values)
    total = tl.sum(sums)
    tl.store(moments + 3 * tl.program_id(0), shift + total / entity_count)
    tl.store(moments + 3 * tl.program_id(0) + 1, tl.sum(squares) - total * total / entity_count)
    tl.store(moments + 3 * tl.program_id(0) + 2, shift + tl.max(peaks))


@triton.jit
def _sum_rows(
    table: tl.tensor, stride: tl.constexpr, row_count: tl.tensor, centre: tl.tensor, power: tl.constexpr
) -> tl.tensor:
    """Return the sum of (x − centre) to the first or second `power` over one column of `table`."""
    sums = tl.zeros((BLOCK_CATEGORIES,), tl.float32)
    for start in range(0, row_count, BLOCK_CATEGORIES):
        rows = start + tl.arange(0, BLOCK_CATEGORIES)
        values = tl.where(rows < row_count, tl.load(table + rows * stride, rows < row_count, 0.0) - centre, 0.0)
        sums += values * values if power == 2 else values
    return tl.sum(sums)


@triton.jit
def _get_standardisation(
    moments: tl.tensor, category_count: tl.tensor, entity_count: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Return the mean, the inverse deviation and the degrees of freedom of the step that this program's row is in."""
    moments += tl.program_id(0) // category_count * category_count * 3
    mean = _sum_rows(moments, 3, category_count, 0.0, 1) / category_count
    squares = _sum_rows(moments + 1, 3, category_count, 0.0, 1)
    squares += entity_count * _sum_rows(moments, 3, category_count, mean, 2)
    degrees_of_freedom = tl.maximum(category_count.to(tl.float32) * entity_count - 1, 1.0)
    return mean, tl.sqrt(degrees_of_freedom / tl.maximum(squares, 1e-24)), degrees_of_freedom


@kernel
def _standardise(
    scores: tl.tensor, moments: tl.tensor, category_count: tl.int32, entity_count: tl.int32, outputs: tl.tensor
) -> None:
    mean, scale, _ = _get_standardisation(moments, category_count, entity_count)
    columns = tl.program_id(1) * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
    offsets = tl.program_id(0).to(tl.int64) * entity_count + columns
    tl.store(
        outputs + offsets, (tl.load(scores + offsets, columns < entity_count) - mean) * scale, columns < entity_count
    )


def _measure(scores: Tensor) -> tuple[Tensor, Tensor, int, int]:
    """Return the first arguments of the kernels that read (..., categories, entities) `scores` standardised."""
    scores, moments = scores.contiguous(), scores.new_empty(scores.shape[:-1].numel(), 3)
    _measure_rows[(len(moments),)](scores, moments, scores.shape[-1], num_warps=WARP_COUNT)
    return scores, moments, scores.shape[-2], scores.shape[-1]


def standardise(scores: Tensor) -> Tensor:
    if scores.requires_grad:
        return NotImplemented
    outputs, grid = (
        scores.new_empty(scores.shape),
        (scores.shape[:-1].numel(), triton.cdiv(scores.shape[-1], BLOCK_COLUMNS.value)),
    )
    _standardise[grid](*_measure(scores), outputs, num_warps=WARP_COUNT)
    return outputs


@triton.jit
def _load_picked_scores(
    scores: tl.tensor,
    picks: tl.tensor,
    first_category: tl.tensor,
    category_count: tl.tensor,
    entity_count: tl.tensor,
) -> tl.tensor:
    """Return the (BLOCK_CATEGORIES, picks) scores of this program's step, with −∞ after the last category."""
    categories = first_category + tl.arange(0, BLOCK_CATEGORIES)[:, None]
    rows = (tl.program_id(0) // category_count * category_count + categories).to(tl.int64)
    return tl.load(scores + rows * entity_count + picks[None, :], categories < category_count, -float("inf"))


@kernel
def _compute_log_scores(
    scores: tl.tensor,
    moments: tl.tensor,
    category_count: tl.int32,
    entity_count: tl.int32,
    entities: tl.tensor,
    pick_count: tl.int32,
    row_totals: tl.tensor,
    column_totals: tl.tensor,
    outputs: tl.tensor,
) -> None:
    """With z the standardised scores, it also stores the log-sum-exp of z for each row and each picked column.

    A row of `row_totals` has that value, and then the mean of z under the row's softmax.
    """
    row, step = tl.program_id(0), tl.program_id(0) // category_count
    mean, scale, _ = _get_standardisation(moments, category_count, entity_count)
    row_scores, peak = scores + row.to(tl.int64) * entity_count, (tl.load(moments + 3 * row + 2) - mean) * scale
    sums, products = tl.zeros((BLOCK_COLUMNS,), tl.float32), tl.zeros((BLOCK_COLUMNS,), tl.float32)
    for start in range(0, entity_count, BLOCK_COLUMNS):
        columns = start + tl.arange(0, BLOCK_COLUMNS)
        values = (tl.load(row_scores + columns, columns < entity_count, 0.0) - mean) * scale
        powers = tl.exp(tl.where(columns < entity_count, values - peak, -float("inf")))
        sums, products = sums + powers, products + powers * values
    total = tl.sum(sums)
    row_total = peak + tl.log(total)
    tl.store(row_totals + 2 * row, row_total)
    tl.store(row_totals + 2 * row + 1, tl.sum(products) / total)
    stored_count = tl.where(row % category_count == 0, pick_count, 0)
    for start in range(0, pick_count, BLOCK_PICKS):
        indices = start + tl.arange(0, BLOCK_PICKS)
        picks = tl.load(entities + step * pick_count + indices, indices < pick_count, 0)
        peaks, totals = tl.full((BLOCK_PICKS,), -1e38, tl.float32), tl.zeros((BLOCK_PICKS,), tl.float32)
        for first_category in range(0, category_count, BLOCK_CATEGORIES):
            tile = (_load_picked_scores(scores, picks, first_category, category_count, entity_count) - mean) * scale
            new_peaks = tl.maximum(peaks, tl.max(tile, 0))
            totals = totals * tl.exp(peaks - new_peaks) + tl.sum(tl.exp(tile - new_peaks[None, :]), 0)
            peaks = new_peaks
        column_total, picked = peaks + tl.log(totals), (tl.load(row_scores + picks) - mean) * scale
        is_pick = indices < pick_count
        tl.store(column_totals + step * pick_count + indices, column_total, indices < stored_count)
        tl.store(outputs + row * pick_count + indices, 2 * picked - row_total - column_total, is_pick)


@kernel
def _compute_score_grads(
    scores: tl.tensor,
    moments: tl.tensor,
    category_count: tl.int32,
    entity_count: tl.int32,
    entities: tl.tensor,
    pick_count: tl.int32,
    row_totals: tl.tensor,
    column_totals: tl.tensor,
    grad_outputs: tl.tensor,
    grad_picked: tl.tensor,
    grad_scores: tl.tensor,
) -> None:
    """The gradient g of z sums to zero over a step, so that of the scores is (g − z Σ g z / freedom) / deviation.

    `grad_scores` gets the part that every entity has, and `grad_picked` what is added to it at the picks.
    """
    row, step = tl.program_id(0), tl.program_id(0) // category_count
    mean, scale, degrees_of_freedom = _get_standardisation(moments, category_count, entity_count)
    row_scores = scores + row.to(tl.int64) * entity_count
    pick_grad_sums, correlations = tl.zeros((BLOCK_PICKS,), tl.float32), tl.zeros((BLOCK_PICKS,), tl.float32)
    for start in range(0, pick_count, BLOCK_PICKS):
        indices = start + tl.arange(0, BLOCK_PICKS)
        is_pick = indices < pick_count
        picks = tl.load(entities + step * pick_count + indices, is_pick, 0)
        column_total = tl.load(column_totals + step * pick_count + indices, is_pick, 1e38)
        column_grads, column_means = tl.zeros((BLOCK_PICKS,), tl.float32), tl.zeros((BLOCK_PICKS,), tl.float32)
        for first_category in range(0, category_count, BLOCK_CATEGORIES):
            categories = first_category + tl.arange(0, BLOCK_CATEGORIES)[:, None]
            rows, is_row = step * category_count + categories, categories < category_count
            tile = (_load_picked_scores(scores, picks, first_category, category_count, entity_count) - mean) * scale
            shares, tile = tl.exp(tile - column_total[None, :]), tl.where(is_row, tile, 0.0)
            grads = tl.load(grad_outputs + rows * pick_count + indices[None, :], is_row & is_pick[None, :], 0.0)
            correlations += tl.sum(grads * (2 * tile - tl.load(row_totals + 2 * rows + 1, is_row, 0.0)), 0)
            column_grads, column_means = column_grads + tl.sum(grads, 0), column_means + tl.sum(shares * tile, 0)
        correlations -= column_grads * column_means
        pick_grads = tl.load(grad_outputs + row * pick_count + indices, is_pick, 0.0)
        pick_probabilities = tl.exp((tl.load(row_scores + picks) - mean) * scale - column_total)
        tl.store(
            grad_picked + row * pick_count + indices,
            (2 * pick_grads - pick_probabilities * column_grads) * scale,
            is_pick,
        )
        pick_grad_sums += pick_grads
    row_grad, slope = tl.sum(pick_grad_sums), tl.sum(correlations) / degrees_of_freedom
    row_total = tl.load(row_totals + 2 * row)
    for start in range(0, entity_count, BLOCK_COLUMNS):
        columns = start + tl.arange(0, BLOCK_COLUMNS)
        values = (tl.load(row_scores + columns, columns < entity_count, mean) - mean) * scale
        dense_grads = -(row_grad * tl.exp(values - row_total) + slope * values) * scale
        tl.store(grad_scores + row.to(tl.int64) * entity_count + columns, dense_grads, columns < entity_count)


class _LogScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, scores: Tensor, entities: Tensor) -> Tensor:
        (step_count, pick_count), category_count = entities.shape, scores.shape[1]
        outputs = scores.new_empty(step_count, category_count, pick_count)
        totals = scores.new_empty(step_count, category_count, 2), scores.new_empty(entities.shape)
        ctx.arguments = *_measure(scores), entities, pick_count, *totals
        _compute_log_scores[(step_count * category_count,)](*ctx.arguments, outputs, num_warps=WARP_COUNT)
        return outputs

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        scores, moments, _, _, entities, *_ = ctx.arguments
        grad_picked, grad_scores = scores.new_empty(grad_outputs.shape), torch.empty_like(scores)
        _compute_score_grads[(len(moments),)](
            *ctx.arguments, grad_outputs.contiguous(), grad_picked, grad_scores, num_warps=WARP_COUNT
        )
        # An entity is picked once in a step, and an empty slot adds zeros.
        return grad_scores.scatter_add_(2, entities[:, None].expand_as(grad_picked), grad_picked), None


def compute_log_scores(queries: Tensor, embeddings: Tensor, entities: Tensor) -> Tensor:
    return _LogScores.apply(queries @ embeddings.T, entities.contiguous())
