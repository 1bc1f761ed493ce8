"""The generator's log-scores on a CPU, without standardising a (steps, categories, entities) table."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness_methods.kernels.simd import LANES, TABLE, aligned_zeros, clamp_min, exp, kernel, load, store
from harness_methods.nn.kernels.cpu.dense import (
    get_padded_rows,
    multiply_padded,
    multiply_transposed,
    sum_columns,
    wrap_padded_rows,
)


@kernel(TABLE, TABLE, TABLE)
def _exponentiate(scores: np.ndarray, maxima: np.ndarray, sums: np.ndarray) -> None:
    """Replace `scores` by exp(scores − column maximum), and fill `sums`. `maxima` starts as a row of `scores`."""
    for row in range(len(scores)):
        for column in range(0, scores.shape[1], LANES):
            store(maxima, 0, column, clamp_min(load(scores, row, column), load(maxima, 0, column)))
    for row in range(len(scores)):
        for column in range(0, scores.shape[1], LANES):
            powers = exp(load(scores, row, column) - load(maxima, 0, column))
            store(scores, row, column, powers)
            store(sums, 0, column, load(sums, 0, column) + powers)


class _LogScores(torch.autograd.Function):
    """Returns, for u = q / σ: u·v_e at the chosen entities, and log Σ_e exp(u·v_e) over all.

    A softmax ignores the mean. The deviation σ follows from the embeddings' own mean m and scatter S = Σ (v−m)(v−m)ᵀ:
    (C N − 1) σ² = Σ_c q_cᵀ S q_c + N Σ_c (q_c·m − its mean over c)².
    """

    @staticmethod
    def forward(ctx: Any, query_tensor: Tensor, embeddings: Tensor, entity_tensor: Tensor) -> tuple[Tensor, Tensor]:
        queries, table, entities = query_tensor.detach().numpy(), get_padded_rows(embeddings), entity_tensor.numpy()
        (steps, categories, width), size = queries.shape, len(table)
        mean = sum_columns(table)[:width] / size
        scatter = multiply_transposed(table, table, width)[:, :width] - size * np.outer(mean, mean)
        offsets = queries @ mean
        offsets -= offsets.mean(1, keepdims=True)
        # `squares` is quadratic in the queries, so it is their inner product with half its gradient.
        half_grad_squares = queries @ scatter + size * offsets[..., None] * mean
        squares = np.maximum((half_grad_squares * queries).sum((1, 2), keepdims=True), 1e-24)
        scale = np.sqrt(max(1, categories * size - 1) / squares)
        scaled, rows = scale * queries, table[entities, :width]
        powers = multiply_padded(table, scaled.reshape(-1, width).T)
        maxima, sums = powers[:1].copy(), aligned_zeros(1, powers.shape[1])
        _exponentiate(powers, maxima, sums)
        maxima, sums = (values[0, : steps * categories].reshape(steps, categories, 1) for values in (maxima, sums))
        ctx.saved = table, entities, queries, mean, offsets, half_grad_squares, squares, scale, rows, powers, sums
        return torch.from_numpy(scaled @ rows.mT), torch.from_numpy(maxima + np.log(sums))

    @staticmethod
    def backward(ctx: Any, grad_chosen: Tensor, grad_totals: Tensor) -> tuple[Tensor | None, ...]:
        table, entities, queries, mean, offsets, half_grad_squares, squares, scale, rows, powers, sums = vars(ctx).pop(
            "saved"
        )
        width, normalised_grads, scaled = len(mean), grad_totals.numpy() / sums, scale * queries
        weighted_rows = multiply_transposed(powers, table, sums.size)[:, :width].reshape(queries.shape)
        grad_scaled = grad_chosen.numpy() @ rows + normalised_grads * weighted_rows
        grad_squares = -(grad_scaled * scaled).sum((1, 2), keepdims=True) / squares  # times 2
        grad_queries = torch.from_numpy(scale * grad_scaled + grad_squares * half_grad_squares)
        if not ctx.needs_input_grad[1]:
            return grad_queries, None, None
        form = (grad_squares * queries).reshape(-1, width).T @ queries.reshape(-1, width)
        constant = (grad_squares * offsets[..., None] * queries).sum((0, 1)) - mean @ form
        grad_table = multiply_padded(
            powers, (normalised_grads * scaled).reshape(-1, width), onto=multiply_padded(table, form, bias=constant)
        )
        grad_embeddings = wrap_padded_rows(grad_table, width)
        grad_rows = torch.from_numpy(grad_chosen.numpy().mT @ scaled).flatten(0, 1)
        return grad_queries, grad_embeddings.index_add_(0, torch.from_numpy(entities).flatten(), grad_rows), None


def log_scores(queries: Tensor, embeddings: Tensor, entities: Tensor) -> Tensor:
    chosen, totals = _LogScores.apply(queries, embeddings, entities)
    return chosen - totals + chosen.log_softmax(1)
