"""Attention along edges, with its projections, as one operator.

An empty array marks an absent argument: the edge kinds, or a gradient that is not required.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness_methods.kernels.simd import (
    FLOATS,
    INDICES,
    LANES,
    TABLE,
    aligned_empty,
    exp,
    fill_block,
    inline,
    kernel,
    load,
    prefetch_row,
    store,
    sum_block,
)
from harness_methods.nn.kernels.cpu.dense import (
    AttentionWeights,
    Dropout,
    PaddedRows,
    Projection,
    dot_rows,
    get_padded_rows,
    wrap_padded_rows,
)
from harness_methods.nn.kernels.edges import Edges, prefetch_edge_row

IDENTITY = None, None
NO_KINDS, NO_TABLE = np.empty(0, np.int32), np.empty((0, LANES), np.float32)
PREFETCH_DISTANCE = 4
BATCH_SIZE = 64
"""The number of targets whose scores are exponentiated together. Their sources stay cached until they are summed."""


@inline
def _load_key(keys: np.ndarray, source: int, kind_keys: np.ndarray, kinds: np.ndarray, edge: int, column: int) -> Any:
    key = load(keys, source, column)
    return key + load(kind_keys, kinds[edge], column) if len(kinds) else key


@inline
def _add_block(table: np.ndarray, row: int, column: int, block: Any) -> None:
    store(table, row, column, load(table, row, column) + block)


@kernel(*[INDICES] * 3, *[TABLE] * 6, FLOATS, TABLE)
def _forward(
    pointers: np.ndarray,
    sources: np.ndarray,
    kinds: np.ndarray,
    queries: np.ndarray,
    keys: np.ndarray,
    kind_keys: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray,
    weights: np.ndarray,
    normalisers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out`, `weights` and `normalisers`. An edge's attention α is its weight times its target's normaliser.

    `mask` and `weights` have one row with a value for each edge, and `weights` has one extra block.
    """
    for start in range(0, len(out), BATCH_SIZE):
        stop = min(start + BATCH_SIZE, len(out))
        for target in range(start, stop):
            prefetch_row(queries, target + PREFETCH_DISTANCE)
            prefetch_row(out, target)
            max_score = np.float32(-np.inf)
            for edge in range(pointers[target], pointers[target + 1]):
                prefetch_edge_row(keys, sources, edge)
                prefetch_edge_row(values, sources, edge)
                terms = fill_block(0)
                for column in range(0, keys.shape[1], LANES):
                    terms += load(queries, target, column) * _load_key(
                        keys, sources[edge], kind_keys, kinds, edge, column
                    )
                weights[0, edge] = score = sum_block(terms)
                max_score = max(max_score, score)
            for edge in range(pointers[target], pointers[target + 1]):
                weights[0, edge] -= max_score
        for edge in range(pointers[start], pointers[stop], LANES):
            store(weights, 0, edge, exp(load(weights, 0, edge)))
        for target in range(start, stop):
            for column in range(0, out.shape[1], LANES):
                weighted, weight_sum = fill_block(0), np.float32(1e-30)
                for edge in range(pointers[target], pointers[target + 1]):
                    weighted += weights[0, edge] * mask[0, edge] * load(values, sources[edge], column)
                    weight_sum += weights[0, edge]
                normalisers[target] = np.float32(1) / weight_sum
                store(out, target, column, normalisers[target] * weighted)


@kernel(*[INDICES] * 3, *[TABLE] * 6, FLOATS, *[TABLE] * 5)
def _backward(
    pointers: np.ndarray,
    sources: np.ndarray,
    kinds: np.ndarray,
    queries: np.ndarray,
    keys: np.ndarray,
    kind_keys: np.ndarray,
    values: np.ndarray,
    mask: np.ndarray,
    weights: np.ndarray,
    normalisers: np.ndarray,
    gradient: np.ndarray,
    grad_queries: np.ndarray,
    grad_keys: np.ndarray,
    grad_kind_keys: np.ndarray,
    grad_values: np.ndarray,
) -> None:
    """Fill `grad_queries`, and add to the other three gradients. The softmax's gradient is α_j (g_j − Σ_k α_k g_k)."""
    grad_weights = np.empty(len(sources), np.float32)
    for target in range(len(gradient)):
        prefetch_row(gradient, target + PREFETCH_DISTANCE)
        prefetch_row(queries, target + PREFETCH_DISTANCE)
        if len(grad_queries):
            prefetch_row(grad_queries, target + PREFETCH_DISTANCE)
        mean, normaliser = np.float32(0), normalisers[target]
        for edge in range(pointers[target], pointers[target + 1]):
            prefetch_edge_row(keys, sources, edge)
            prefetch_edge_row(values, sources, edge)
            if len(grad_keys):
                prefetch_edge_row(grad_keys, sources, edge)
                prefetch_edge_row(grad_values, sources, edge)
            grad_weights[edge] = mask[0, edge] * dot_rows(gradient, target, values, sources[edge])
            mean += weights[0, edge] * grad_weights[edge]
            for column in range(0, grad_values.shape[1] if len(grad_values) else 0, LANES):
                masked_weight = normaliser * weights[0, edge] * mask[0, edge]
                _add_block(grad_values, sources[edge], column, masked_weight * load(gradient, target, column))
        for column in range(0, keys.shape[1], LANES):
            query, grad_query = load(queries, target, column), fill_block(0)
            for edge in range(pointers[target], pointers[target + 1]):
                grad_score = normaliser * weights[0, edge] * (grad_weights[edge] - normaliser * mean)
                grad_query += grad_score * _load_key(keys, sources[edge], kind_keys, kinds, edge, column)
                if len(grad_keys):
                    _add_block(grad_keys, sources[edge], column, grad_score * query)
                if len(kinds):
                    _add_block(grad_kind_keys, kinds[edge], column, grad_score * query)
            if len(grad_queries):
                store(grad_queries, target, column, grad_query)


class _Attend(torch.autograd.Function):
    """y_i = R x_i + A Σ_j dropout(softmax_j(Q x_i · (K x_j + k_ij))) V x_j. Q, K, V and A may each be the identity."""

    @staticmethod
    def forward(
        ctx: Any,
        targets: Tensor,
        sources: Tensor,
        kind_keys: Tensor | None,
        edges: Edges,
        dropout: Dropout,
        width: int,
        residual: Tensor | None,
        *projections: Tensor | None,
    ) -> Tensor:
        target_rows, source_rows = (
            PaddedRows(get_padded_rows(targets), ctx.needs_input_grad[0]),
            PaddedRows(get_padded_rows(sources), ctx.needs_input_grad[1]),
        )
        query, key, value = (
            Projection(target_rows, *projections[:2]),
            Projection(source_rows, *projections[2:4]),
            Projection(source_rows, *projections[4:6]),
        )
        kinds = (
            PaddedRows(NO_TABLE, needs_gradient=False) if kind_keys is None else PaddedRows(get_padded_rows(kind_keys))
        )
        arrays = (
            edges.pointers.numpy(),
            edges.sources.numpy(),
            NO_KINDS if kind_keys is None or edges.kinds is None else edges.kinds.numpy(),
            *(rows.values for rows in (query.output, key.output, kinds, value.output)),
            dropout.make_padded_mask(1, len(edges)),
            aligned_empty(1, len(edges) + LANES),
            np.empty(len(targets), np.float32),
        )
        sums = PaddedRows(aligned_empty(len(targets), value.output.values.shape[1]))
        _forward(*arrays, sums.values)
        output_projection = Projection(sums, *projections[6:])
        residual_projection = (
            None if residual is None else Projection(target_rows, residual, None, onto=output_projection.output.values)
        )
        ctx.saved = (
            arrays,
            (target_rows, source_rows, kinds),
            query,
            key,
            value,
            sums,
            output_projection,
            residual_projection,
        )
        ctx.widths = targets.shape[1], sources.shape[1], 0 if kind_keys is None else kind_keys.shape[1]
        return wrap_padded_rows(output_projection.output.values, width)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arrays, inputs, query, key, value, sums, output_projection, residual_projection = vars(ctx).pop("saved")
        output_projection.output.gradient = get_padded_rows(gradient)
        grad_output_projection, grad_residual = output_projection.backward(), None
        if query.output.needs_gradient:
            query.output.gradient = aligned_empty(*query.output.values.shape)
        operands = query.output, key.output, inputs[2], value.output
        _backward(
            *arrays, sums.gradient, *(rows.ensure_gradient() if rows.needs_gradient else NO_TABLE for rows in operands)
        )
        if residual_projection:
            residual_projection.output.gradient = output_projection.output.gradient
            grad_residual = residual_projection.backward()[0]
        grad_projections = *query.backward(), *key.backward(), *value.backward(), *grad_output_projection
        grad_inputs = (rows.get_gradient_tensor(width) for rows, width in zip(inputs, ctx.widths, strict=True))
        return *grad_inputs, None, None, None, grad_residual, *grad_projections


def attend(targets: Tensor, sources: Tensor, edges: Edges, weights: AttentionWeights, dropout: Dropout) -> Tensor:
    """Return the attention output. Each projection is folded into another or applied on the side with fewer rows."""
    query, key, value, _, _, kind_keys = weights
    width, scale = len(key), len(key) ** -0.5
    # Fold the projections only if the input width is at most `width`; otherwise each edge reads more memory.
    can_fold = max(targets.shape[1], sources.shape[1]) <= width
    folds_into_targets = can_fold and len(targets) < len(sources)
    score_projections: tuple[Tensor | None, ...]
    if folds_into_targets and kind_keys is None:  # (Q x + b)·K y = (KᵀQ x + Kᵀb)·y
        folded = scale * key.T
        score_projections = folded @ query.weight, None if query.bias is None else folded @ query.bias, *IDENTITY
    elif can_fold and query.bias is None:  # Q x·(K y + k) = x·(QᵀK y + Qᵀk)
        folded = scale * query.weight
        score_projections, kind_keys = (
            (*IDENTITY, folded.T @ key, None),
            None if kind_keys is None else kind_keys @ folded,
        )
    else:
        score_projections, kind_keys = (*query, scale * key, None), None if kind_keys is None else scale * kind_keys
    # V may be applied after the sum. So may its bias, as long as the weights sum to 1.
    projects_after_sum = folds_into_targets and (
        value.bias is None or (dropout.rate == 0 and edges.reaches_all_targets)
    )
    value_projections = (*IDENTITY, *value) if projects_after_sum else (*value, *IDENTITY)
    return _Attend.apply(
        targets,
        sources,
        kind_keys,
        edges,
        dropout,
        width,
        weights.scale_residual(),
        *score_projections,
        *value_projections,
    )
