"""LayerNorm(ReLU(dropout(messages) + residual)) on a CPU, in one pass over the rows each way."""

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
    kernel,
    load,
    select_if_greater,
    store,
    sum_block,
)
from harness_methods.nn.kernels.cpu.dense import DROPOUT, Dropout, compute_mask_block, get_padded_rows, wrap_padded_rows

WEIGHT, BIAS = range(2)


@kernel(TABLE, TABLE, TABLE, "float32", "float32", *DROPOUT, TABLE, TABLE, TABLE)
def _forward(
    messages: np.ndarray,
    residual: np.ndarray,
    affine: np.ndarray,
    width: float,
    epsilon: float,
    rate: float,
    key: int,
    activations: np.ndarray,
    moments: np.ndarray,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        sums = square_sums = fill_block(0)
        for column in range(0, out.shape[1], LANES):
            dropped = load(messages, row, column) * compute_mask_block(out, row, column, rate, key)
            block = clamp_min(dropped + load(residual, row, column), 0)
            store(activations, row, column, block)
            sums += block
            square_sums += block * block
        mean = sum_block(sums) / width
        scale = np.float32(1) / np.sqrt(max(sum_block(square_sums) / width - mean * mean, np.float32(0)) + epsilon)
        moments[row, 0], moments[row, 1] = mean, scale
        for column in range(0, out.shape[1], LANES):
            standardised = (load(activations, row, column) - mean) * scale
            store(out, row, column, standardised * load(affine, WEIGHT, column) + load(affine, BIAS, column))


@kernel(TABLE, TABLE, TABLE, "float32", *DROPOUT, TABLE, TABLE, TABLE, TABLE)
def _backward(
    activations: np.ndarray,
    moments: np.ndarray,
    affine: np.ndarray,
    width: float,
    rate: float,
    key: int,
    grad_output: np.ndarray,
    grad_messages: np.ndarray,
    grad_residual: np.ndarray,
    grad_affine: np.ndarray,
) -> None:
    for row in range(len(activations)):
        mean, scale = moments[row, 0], moments[row, 1]
        grad_sums = grad_products = fill_block(0)
        for column in range(0, activations.shape[1], LANES):
            standardised, block = (load(activations, row, column) - mean) * scale, load(grad_output, row, column)
            store(grad_affine, WEIGHT, column, load(grad_affine, WEIGHT, column) + block * standardised)
            store(grad_affine, BIAS, column, load(grad_affine, BIAS, column) + block)
            block *= load(affine, WEIGHT, column)
            grad_sums += block
            grad_products += block * standardised
        offset, slope = sum_block(grad_sums) / width, sum_block(grad_products) / width * scale
        for column in range(0, activations.shape[1], LANES):
            block = load(activations, row, column)
            grad_standardised = load(grad_output, row, column) * load(affine, WEIGHT, column)
            grad_input = select_if_greater(block, 0, (grad_standardised - offset - (block - mean) * slope) * scale, 0)
            store(grad_residual, row, column, grad_input)
            store(grad_messages, row, column, grad_input * compute_mask_block(activations, row, column, rate, key))


class _Combine(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, messages: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float, dropout: Dropout
    ) -> Tensor:
        (row_count, width), affine = messages.shape, copy_padded(torch.stack([weight, bias]).numpy())
        activations, moments, out = (
            aligned_empty(row_count, width),
            np.empty((row_count, 2), np.float32),
            aligned_empty(row_count, width),
        )
        _forward(
            get_padded_rows(messages),
            get_padded_rows(residual),
            affine,
            width,
            epsilon,
            *dropout,
            activations,
            moments,
            out,
        )
        ctx.saved = activations, moments, affine, width, *dropout
        return wrap_padded_rows(out, width)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        row_count, width = grad_output.shape
        outputs = aligned_empty(row_count, width), aligned_empty(row_count, width), aligned_zeros(2, width)
        _backward(*vars(ctx).pop("saved"), get_padded_rows(grad_output), *outputs)
        grad_messages, grad_residual, grad_affine = (wrap_padded_rows(rows, width) for rows in outputs)
        return grad_messages, grad_residual, *grad_affine, None, None


def combine(messages: Tensor, residual: Tensor, norm: nn.LayerNorm, dropout: Dropout) -> Tensor:
    return _Combine.apply(messages, residual, norm.weight, norm.bias, norm.eps, dropout)
