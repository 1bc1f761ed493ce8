"""ReLU, one BatchNorm over several tables, and dropout, in two passes over the rows each way.

With r = max(x, input_floor), a kernel computes dropout(max(scale · r + shift, output_floor)). A floor is 0 or −∞.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness_methods.kernels.simd import (
    LANES,
    TABLE,
    aligned_empty,
    aligned_zeros,
    clamp_min,
    copy_padded,
    fill_block,
    inline,
    kernel,
    load,
    select_if_greater,
    store,
)
from harness_methods.nn.kernels.cpu.dense import DROPOUT, Dropout, compute_mask_block, get_padded_rows, wrap_padded_rows

FLOORS = "float32", "float32"
CHUNK_ROWS = 256
"""Sums over this many rows are taken in float32, and added up in float64."""
SCALE, SHIFT, SLOPE, OFFSET = range(4)
"""The rows of `factors`. The gradient with respect to r is scale · g + slope · r + offset."""


@kernel(TABLE, "float32", TABLE, TABLE)
def _sum_moments(rows: np.ndarray, input_floor: float, sums: np.ndarray, squares: np.ndarray) -> None:
    for chunk in range(len(sums)):
        for column in range(0, rows.shape[1], LANES):
            first_moment = second_moment = fill_block(0)
            for row in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, len(rows))):
                rectified = clamp_min(load(rows, row, column), input_floor)
                first_moment += rectified
                second_moment += rectified * rectified
            store(sums, chunk, column, first_moment)
            store(squares, chunk, column, second_moment)


@inline
def _scale_block(rectified: Any, factors: np.ndarray, column: int) -> Any:
    return rectified * load(factors, SCALE, column) + load(factors, SHIFT, column)


@kernel(TABLE, TABLE, *FLOORS, *DROPOUT, TABLE)
def _apply(
    rows: np.ndarray,
    factors: np.ndarray,
    input_floor: float,
    output_floor: float,
    rate: float,
    key: int,
    out: np.ndarray,
) -> None:
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], LANES):
            scaled = _scale_block(clamp_min(load(rows, row, column), input_floor), factors, column)
            store(out, row, column, clamp_min(scaled, output_floor) * compute_mask_block(rows, row, column, rate, key))


@kernel(TABLE, TABLE, *FLOORS, *DROPOUT, TABLE, TABLE, TABLE)
def _sum_gradient_moments(
    rows: np.ndarray,
    factors: np.ndarray,
    input_floor: float,
    output_floor: float,
    rate: float,
    key: int,
    gradient: np.ndarray,
    sums: np.ndarray,
    products: np.ndarray,
) -> None:
    for chunk in range(len(sums)):
        for column in range(0, rows.shape[1], LANES):
            first_moment = second_moment = fill_block(0)
            for row in range(chunk * CHUNK_ROWS, min((chunk + 1) * CHUNK_ROWS, len(rows))):
                rectified = clamp_min(load(rows, row, column), input_floor)
                grad_masked = load(gradient, row, column) * compute_mask_block(rows, row, column, rate, key)
                grad_scaled = select_if_greater(_scale_block(rectified, factors, column), output_floor, grad_masked, 0)
                first_moment += grad_scaled
                second_moment += grad_scaled * rectified
            store(sums, chunk, column, first_moment)
            store(products, chunk, column, second_moment)


@kernel(TABLE, TABLE, *FLOORS, *DROPOUT, TABLE, TABLE)
def _compute_gradient(
    rows: np.ndarray,
    factors: np.ndarray,
    input_floor: float,
    output_floor: float,
    rate: float,
    key: int,
    gradient: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with the gradient of `rows`. An empty `gradient` means zeros: unused rows affect the statistics."""
    for row in range(len(rows)):
        for column in range(0, rows.shape[1], LANES):
            rectified = clamp_min(load(rows, row, column), input_floor)
            grad_rectified = rectified * load(factors, SLOPE, column) + load(factors, OFFSET, column)
            if len(gradient):
                grad_masked = load(gradient, row, column) * compute_mask_block(rows, row, column, rate, key)
                grad_scaled = select_if_greater(_scale_block(rectified, factors, column), output_floor, grad_masked, 0)
                grad_rectified += grad_scaled * load(factors, SCALE, column)
            store(out, row, column, select_if_greater(rectified, input_floor, grad_rectified, 0))


def _reduce_chunks(sum_chunks: Any, width: int, rows: np.ndarray, *arguments: Any) -> np.ndarray:
    """Return the two (width,) float64 sums that the kernel `sum_chunks` computes chunk by chunk."""
    parts = [aligned_empty(-(-len(rows) // CHUNK_ROWS), width) for _ in range(2)]
    sum_chunks(rows, *arguments, *parts)
    return np.stack([chunk[:, :width].sum(axis=0, dtype=np.float64) for chunk in parts])


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        norm: nn.BatchNorm1d,
        floors: tuple[float, float],
        dropouts: Sequence[Dropout],
        weight: Tensor,
        bias: Tensor,
        *tensors: Tensor,
    ) -> tuple[Tensor, ...]:
        assert norm.running_mean is not None and norm.running_var is not None and norm.momentum is not None
        tables, width, row_count = list(map(get_padded_rows, tensors)), len(weight), sum(map(len, tensors))
        mean, variance = norm.running_mean.numpy(), norm.running_var.numpy()
        if norm.training:
            first_moment, second_moment = (
                np.add.reduce([_reduce_chunks(_sum_moments, width, rows, floors[0]) for rows in tables]) / row_count
            )
            batch_variance = np.maximum(second_moment - first_moment**2, 0)
            mean += norm.momentum * (first_moment - mean)
            variance += norm.momentum * (batch_variance * row_count / (row_count - 1) - variance)
            mean, variance = first_moment, batch_variance
        inverse_deviation = (variance + norm.eps) ** -0.5
        scale = weight.detach().numpy() * inverse_deviation
        factors = copy_padded(
            np.stack([scale, bias.detach().numpy() - scale * mean, 0 * scale, 0 * scale], dtype=np.float32)
        )
        outputs = [aligned_empty(*rows.shape) for rows in tables]
        for rows, dropout, out in zip(tables, dropouts, outputs, strict=True):
            _apply(rows, factors, *floors, *dropout, out)
        ctx.set_materialize_grads(False)
        ctx.saved = tables, dropouts, factors, floors, mean, inverse_deviation, 1 / row_count if norm.training else 0.0
        return tuple(wrap_padded_rows(out, width) for out in outputs)

    @staticmethod
    def backward(ctx: Any, *tensors: Tensor | None) -> tuple[Tensor | None, ...]:
        tables, dropouts, factors, floors, mean, inverse_deviation, batch_factor = vars(ctx).pop("saved")
        width = len(mean)
        gradients = [aligned_zeros(0, width) if gradient is None else get_padded_rows(gradient) for gradient in tensors]
        parts = list(zip(tables, dropouts, gradients, strict=True))
        grad_bias, products = np.zeros((2, width)) + sum(
            _reduce_chunks(_sum_gradient_moments, width, rows, factors, *floors, *dropout, gradient)
            for rows, dropout, gradient in parts
            if len(gradient)
        )
        grad_weight = (products - mean * grad_bias) * inverse_deviation
        factors[SLOPE, :width] = -batch_factor * factors[SCALE, :width] * grad_weight * inverse_deviation
        factors[OFFSET, :width] = -batch_factor * factors[SCALE, :width] * grad_bias - factors[SLOPE, :width] * mean
        outputs = [aligned_empty(*rows.shape) for rows in tables]
        for (rows, dropout, gradient), out in zip(parts, outputs, strict=True):
            _compute_gradient(rows, factors, *floors, *dropout, gradient, out)
        grad_parameters = (torch.from_numpy(values.astype(np.float32)) for values in (grad_weight, grad_bias))
        return None, None, None, *grad_parameters, *(wrap_padded_rows(out, width) for out in outputs)


def normalise(
    tables: Sequence[Tensor], norm: nn.BatchNorm1d, dropouts: Sequence[Dropout], relu_before: bool, relu_after: bool
) -> Sequence[Tensor]:
    floors = tuple(0.0 if relu else -np.inf for relu in (relu_before, relu_after))
    return _Normalise.apply(norm, floors, dropouts, norm.weight, norm.bias, *tables)
