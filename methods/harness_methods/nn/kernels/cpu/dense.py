"""Fused operators on tables of one row per node, and the padding that they share.

A kernel's rows are zero-padded to a multiple of `LANES`. It returns a view without the padding, from which the next
kernel recovers the padded array, so no equation sees the padding.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from harness_methods.kernels.simd import (
    FLOATS,
    LANES,
    PRODUCT_ROWS,
    STRIDED,
    TABLE,
    aligned_empty,
    aligned_zeros,
    copy_padded,
    draw_uniform,
    fill_block,
    inline,
    kernel,
    load,
    multiply,
    prefetch_row,
    select_if_greater,
    store,
    sum_block,
)
from harness_methods.nn.kernels.dispatch import fused, has_cpu_kernels

DROPOUT = "float32", "uint32"
"""The Numba types of a `Dropout` that is unpacked into a kernel's arguments."""
MIN_NORM = 1e-12
TILE_ROWS = 40
"""The rows in a tile of `multiply_transposed`. The current and next tiles of both tables fit in the L1 cache."""


def get_padded_rows(table: Tensor) -> np.ndarray:
    """Return the padded array of `table`, which is a copy unless a kernel returned `table`."""
    rows = getattr(table, "padded_rows", None)
    return copy_padded(table.detach().numpy()) if rows is None else rows


def wrap_padded_rows(rows: np.ndarray, width: int) -> Tensor:
    table = torch.from_numpy(rows[:, :width])
    table.padded_rows = rows  # type: ignore[attr-defined]
    return table


def pad_for_kernels(table: Tensor) -> Tensor:
    """Return the constant `table` in the layout that kernels read without a copy."""
    return wrap_padded_rows(get_padded_rows(table), table.shape[1]) if has_cpu_kernels(table) else table


@kernel(TABLE, STRIDED, TABLE, TABLE)
def _multiply_into(left: np.ndarray, right: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
    padded_right, row_stride = copy_padded(right), int(len(start) > 1)
    for first in range(0, len(left), PRODUCT_ROWS):
        stop = first + PRODUCT_ROWS
        # The product is compute-bound, so prefetching later rows overlaps with it.
        for row in range(first + 2 * PRODUCT_ROWS, stop + 2 * PRODUCT_ROWS):
            prefetch_row(left, row)
            prefetch_row(out, row)
        multiply(left[first:stop, : len(right)], padded_right, start[row_stride * first : stop], out[first:stop])


def multiply_padded(
    left: np.ndarray, right: np.ndarray, bias: np.ndarray | None = None, onto: np.ndarray | None = None
) -> np.ndarray:
    """Return left @ right + `bias` for a padded table and a small matrix, or add the product to `onto` in place."""
    if onto is not None:
        _multiply_into(left, right, onto, onto)
        return onto
    out = aligned_empty(len(left), right.shape[1])
    _multiply_into(left, right, aligned_zeros(1, right.shape[1]) if bias is None else copy_padded(bias[None]), out)
    return out


@kernel(TABLE, TABLE, "int64")
def multiply_transposed(left: np.ndarray, right: np.ndarray, width: int) -> np.ndarray:
    """Return leftᵀ @ right for two tall padded tables. `width` is the unpadded width of `left`."""
    out = aligned_zeros(width, right.shape[1])
    for first in range(0, len(left), TILE_ROWS):
        stop, prefetch_index = first + TILE_ROWS, first + TILE_ROWS
        for column in range(0, width, PRODUCT_ROWS):
            while (prefetch_index - stop) * width < min(column + PRODUCT_ROWS, width) * TILE_ROWS:
                prefetch_row(left, prefetch_index)
                prefetch_row(right, prefetch_index)
                prefetch_index += 1
            end = min(column + PRODUCT_ROWS, width)
            multiply(left[first:stop, column:end].T, right[first:stop], out[column:end], out[column:end])
    return out


@kernel(TABLE)
def sum_columns(rows: np.ndarray) -> np.ndarray:
    sums = aligned_zeros(1, rows.shape[1])
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], LANES):
            store(sums, 0, column, load(sums, 0, column) + load(rows, row, column))
    return sums[0]


class Affine(NamedTuple):
    """x ↦ W x + b."""

    weight: Tensor
    bias: Tensor | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        if has_cpu_kernels(rows):
            return _Linear.apply(rows, *self)
        return nn.functional.linear(rows, *self)


class AttentionWeights(NamedTuple):
    """The parameters of `attend`: Q, K and V, the residual (1 + ε) R, and a key for each kind of edge."""

    query: Affine
    key: Tensor
    value: Affine
    residual: Tensor | None = None
    epsilon: Tensor | None = None
    kind_keys: Tensor | None = None

    def scale_residual(self) -> Tensor | None:
        """Return (1 + ε) R."""
        return self.residual if self.residual is None or self.epsilon is None else (1 + self.epsilon) * self.residual


class PaddedRows:
    """A padded table inside a fused operator, with its accumulated gradient."""

    def __init__(self, values: np.ndarray, needs_gradient: bool = True) -> None:
        self.values, self.needs_gradient = values, needs_gradient
        self.gradient: np.ndarray | None = None

    def ensure_gradient(self) -> np.ndarray:
        if self.gradient is None:
            self.gradient = aligned_zeros(*self.values.shape)
        return self.gradient

    def get_gradient_tensor(self, width: int) -> Tensor | None:
        return wrap_padded_rows(self.ensure_gradient(), width) if self.needs_gradient else None


class Projection:
    """An `Affine` inside a fused operator. Without a weight it is the identity, and copies nothing."""

    def __init__(
        self, source: PaddedRows, weight: Tensor | None, bias: Tensor | None, *, onto: np.ndarray | None = None
    ) -> None:
        self._weight, self._bias = (None if values is None else values.detach().numpy() for values in (weight, bias))
        self._source = source
        self.output = (
            source
            if self._weight is None
            else PaddedRows(multiply_padded(source.values, self._weight.T, self._bias, onto))
        )

    def backward(self) -> tuple[Tensor | None, Tensor | None]:
        """Add to the source's gradient, and return the gradients of the weight and the bias."""
        if self._weight is None:
            return None, None
        source, gradient, (outputs, inputs) = self._source, self.output.ensure_gradient(), self._weight.shape
        if source.needs_gradient:
            source.gradient = multiply_padded(gradient, self._weight, onto=source.gradient)
        grad_weight = torch.from_numpy(multiply_transposed(gradient, source.values, outputs)[:, :inputs].copy())
        if self._bias is None:
            return grad_weight, None
        return grad_weight, torch.from_numpy(sum_columns(gradient)[:outputs])


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.source, ctx.width = PaddedRows(get_padded_rows(rows), ctx.needs_input_grad[0]), rows.shape[1]
        ctx.projection = Projection(ctx.source, weight, bias)
        return wrap_padded_rows(ctx.projection.output.values, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        source, projection = vars(ctx).pop("source"), vars(ctx).pop("projection")
        projection.output.gradient = get_padded_rows(gradient)
        grad_parameters = projection.backward()
        return source.get_gradient_tensor(ctx.width), *grad_parameters


class Dropout(NamedTuple):
    """One draw of a dropout mask. `key` determines it, so a kernel and its equation drop the same values."""

    rate: float = 0.0
    key: Any = 0
    """An integer on a CPU. On a GPU it is a tensor, which a replayed graph refills, or without Triton a generator."""

    def __call__(self, values: Tensor) -> Tensor:
        return values * compute_dropout_mask(values, self) if self.rate else values

    def make_padded_mask(self, rows: int, width: int) -> np.ndarray:
        mask = aligned_empty(rows, width)
        _fill_mask(mask, *self)
        return mask


@fused()
def compute_dropout_mask(values: Tensor, dropout: Dropout) -> Tensor:
    """Return a mask in the shape of `values`: 0 with probability `dropout.rate`, and otherwise 1 / (1 − rate)."""
    if not values.is_cpu:
        return torch.empty_like(values).bernoulli_(1 - dropout.rate, generator=dropout.key).div_(1 - dropout.rate)
    mask = dropout.make_padded_mask(values.shape[:-1].numel(), values.shape[-1])
    return wrap_padded_rows(mask, values.shape[-1]).reshape(values.shape)


@inline
def compute_mask_block(table: np.ndarray, row: int, column: int, rate: float, key: int) -> Any:
    """Return the block of the dropout mask of `table` at `row` and `column`: 0, or 1 / (1 − rate)."""
    if rate == 0:
        return fill_block(1)
    return select_if_greater(
        rate, draw_uniform(key, row * table.shape[1] + column), 0, np.float32(1) / (np.float32(1) - rate)
    )


@kernel(TABLE, *DROPOUT)
def _fill_mask(mask: np.ndarray, rate: float, key: int) -> None:
    for row in range(len(mask)):
        for column in range(0, mask.shape[1], LANES):
            store(mask, row, column, compute_mask_block(mask, row, column, rate, key))


@inline
def dot_rows(left: np.ndarray, left_row: int, right: np.ndarray, right_row: int) -> float:
    terms = load(left, left_row, 0) * load(right, right_row, 0)
    for column in range(LANES, left.shape[1], LANES):
        terms += load(left, left_row, column) * load(right, right_row, column)
    return sum_block(terms)


@kernel(TABLE, TABLE, FLOATS)
def _scale_to_unit(rows: np.ndarray, unit: np.ndarray, scales: np.ndarray) -> None:
    for row in range(len(rows)):
        scales[row] = 1 / max(np.sqrt(dot_rows(rows, row, rows, row)), MIN_NORM)
        for column in range(0, rows.shape[1], LANES):
            store(unit, row, column, scales[row] * load(rows, row, column))


@kernel(TABLE, FLOATS, TABLE, TABLE)
def _compute_unit_gradient(unit: np.ndarray, scales: np.ndarray, gradient: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(unit)):
        radial_gradient = dot_rows(unit, row, gradient, row)
        for column in range(0, unit.shape[1], LANES):
            store(
                out,
                row,
                column,
                scales[row] * (load(gradient, row, column) - radial_gradient * load(unit, row, column)),
            )


class _UnitRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.unit, ctx.scales = aligned_empty(*rows.shape), np.empty(len(rows), dtype=np.float32)
        _scale_to_unit(get_padded_rows(rows), ctx.unit, ctx.scales)
        return wrap_padded_rows(ctx.unit, rows.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        out = aligned_empty(*gradient.shape)
        _compute_unit_gradient(ctx.unit, ctx.scales, get_padded_rows(gradient), out)
        return wrap_padded_rows(out, gradient.shape[1])


@fused(_UnitRows.apply)
def normalise_rows(rows: Tensor) -> Tensor:
    return nn.functional.normalize(rows, eps=MIN_NORM)


class _Permuted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, order: Tensor) -> Tensor:
        ctx.order, out = order.numpy(), aligned_empty(*rows.shape)
        return wrap_padded_rows(np.take(get_padded_rows(rows), ctx.order, axis=0, out=out, mode="clip"), rows.shape[1])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        out = aligned_empty(*gradient.shape)
        out[ctx.order] = get_padded_rows(gradient)
        return wrap_padded_rows(out, gradient.shape[1]), None


@fused(_Permuted.apply)
def permute_rows(rows: Tensor, order: Tensor) -> Tensor:
    """Return rows[order], where `order` is a permutation."""
    return rows.index_select(0, order)
