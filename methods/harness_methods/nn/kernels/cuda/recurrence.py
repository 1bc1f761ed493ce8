"""The decoder's step, with one program for each state, and its gradient through time, with one for each category.

torch's GRU has gates r and z, then n = tanh(W x + r ⊙ U h) and h′ = n + z ⊙ (h − n).
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from harness_methods.nn.kernels.cuda.tiles import (
    MAX_SLOTS,
    MAX_WIDTH,
    SLOTS,
    WIDTH,
    kernel,
    load_matrix,
    load_vector,
)

POOLED, QUERY, RESET, UPDATE, CANDIDATE, RECALLED, SLOT_WEIGHTS, ACTIVATION_COUNT = map(tl.constexpr, range(8))
"""The rows of a step's activations. RECALLED is U h."""
WARP_COUNT = 8


@triton.jit
def _load_picks(
    embeddings: tl.tensor, entities: tl.tensor, index: tl.tensor, slot_count: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """Return the (SLOTS, WIDTH) embeddings of the picks that state `index` reads."""
    slots, columns = tl.arange(0, SLOTS)[:, None], tl.arange(0, WIDTH)[None, :]
    picks = tl.load(entities + index * slot_count + slots, slots < slot_count, 0)
    return tl.load(embeddings + picks * width + columns, (slots < slot_count) & (columns < width), 0.0)


@triton.jit
def _load_gate(weight: tl.tensor, gate: tl.constexpr, width: tl.tensor) -> tl.tensor:
    return load_matrix(weight + gate * width * width, width, width)


@kernel
def _advance(
    states: tl.tensor,
    embeddings: tl.tensor,
    entities: tl.tensor,
    pooling: tl.tensor,
    input_weight: tl.tensor,
    state_weight: tl.tensor,
    activations: tl.tensor,
    slot_count: tl.int32,
    width: tl.int32,
    pooling_width: tl.int32,
    filled: tl.tensor,
    input_bias: tl.tensor,
    state_bias: tl.tensor,
    new_states: tl.tensor,
) -> None:
    """A `pooling_width` of 0 stands for a pooling matrix of zeros, which gives the picks even weights."""
    index, columns, slots = tl.program_id(0), tl.arange(0, WIDTH), tl.arange(0, SLOTS)
    state = load_vector(states + index * width, width)
    rows = _load_picks(embeddings, entities, index, slot_count, width)
    is_filled = tl.load(filled + index * slot_count + slots, slots < slot_count, 0) != 0
    # All the weights are requested before the first reduction, so that their latencies overlap.
    pooling_matrix = load_matrix(pooling, pooling_width, width)
    input_reset, state_reset = _load_gate(input_weight, 0, width), _load_gate(state_weight, 0, width)
    input_update, state_update = _load_gate(input_weight, 1, width), _load_gate(state_weight, 1, width)
    input_candidate, state_candidate = _load_gate(input_weight, 2, width), _load_gate(state_weight, 2, width)
    reset_bias = load_vector(input_bias, width) + load_vector(state_bias, width)
    update_bias = load_vector(input_bias + width, width) + load_vector(state_bias + width, width)
    candidate_bias = load_vector(input_bias + 2 * width, width)
    recalled = tl.sum(state_candidate * state[None, :], 1) + load_vector(state_bias + 2 * width, width)

    query = tl.sum(pooling_matrix * state[:, None], 0)
    scores = tl.where(is_filled, tl.sum(rows * query[None, :], 1), -1e9)
    weights = tl.where(is_filled, tl.exp(scores - tl.max(scores)), 0.0)
    weights /= tl.maximum(tl.sum(weights), 1.0)
    pooled = tl.sum(weights[:, None] * rows, 0)
    reset = tl.sigmoid(tl.sum(input_reset * pooled[None, :] + state_reset * state[None, :], 1) + reset_bias)
    update = tl.sigmoid(tl.sum(input_update * pooled[None, :] + state_update * state[None, :], 1) + update_bias)
    candidate = tl.sum(input_candidate * pooled[None, :], 1) + candidate_bias + reset * recalled
    candidate = 2 * tl.sigmoid(2 * candidate) - 1
    tl.store(new_states + index * width + columns, candidate + update * (state - candidate), columns < width)

    saved = activations + index * ACTIVATION_COUNT * WIDTH
    tl.store(saved + POOLED * WIDTH + columns, pooled)
    tl.store(saved + QUERY * WIDTH + columns, query)
    tl.store(saved + RESET * WIDTH + columns, reset)
    tl.store(saved + UPDATE * WIDTH + columns, update)
    tl.store(saved + CANDIDATE * WIDTH + columns, candidate)
    tl.store(saved + RECALLED * WIDTH + columns, recalled)
    tl.store(saved + SLOT_WEIGHTS * WIDTH + slots, weights)


@kernel
def _backpropagate(
    states: tl.tensor,
    embeddings: tl.tensor,
    entities: tl.tensor,
    pooling: tl.tensor,
    input_weight: tl.tensor,
    state_weight: tl.tensor,
    activations: tl.tensor,
    slot_count: tl.int32,
    width: tl.int32,
    pooling_width: tl.int32,
    step_count: tl.int32,
    grad_new_states: tl.tensor,
    grad_products: tl.tensor,
    grad_rows: tl.tensor,
) -> None:
    """A row of `grad_products` has the gradients of W x (three gates), U h (three gates) and the query."""
    columns, slots = tl.arange(0, WIDTH), tl.arange(0, SLOTS)
    pooling_matrix = load_matrix(pooling, pooling_width, width)
    input_reset, state_reset = _load_gate(input_weight, 0, width), _load_gate(state_weight, 0, width)
    input_update, state_update = _load_gate(input_weight, 1, width), _load_gate(state_weight, 1, width)
    input_candidate, state_candidate = _load_gate(input_weight, 2, width), _load_gate(state_weight, 2, width)
    grad_state = tl.zeros((WIDTH,), tl.float32)
    for steps_done in range(step_count):
        index = (step_count - 1 - steps_done) * tl.num_programs(0) + tl.program_id(0)
        saved = activations + index * ACTIVATION_COUNT * WIDTH
        rows = _load_picks(embeddings, entities, index, slot_count, width)
        state, weights = load_vector(states + index * width, width), tl.load(saved + SLOT_WEIGHTS * WIDTH + slots)
        reset, update = tl.load(saved + RESET * WIDTH + columns), tl.load(saved + UPDATE * WIDTH + columns)
        candidate, query = tl.load(saved + CANDIDATE * WIDTH + columns), tl.load(saved + QUERY * WIDTH + columns)
        recalled = tl.load(saved + RECALLED * WIDTH + columns)

        grad = grad_state + load_vector(grad_new_states + index * width, width)
        grad_candidate = grad * (1 - update) * (1 - candidate * candidate)
        grad_reset = grad_candidate * recalled * reset * (1 - reset)
        grad_update = grad * (state - candidate) * update * (1 - update)
        grad_recalled = grad_candidate * reset
        input_terms = input_reset * grad_reset[:, None] + input_update * grad_update[:, None]
        grad_pooled = tl.sum(input_terms + input_candidate * grad_candidate[:, None], 0)
        state_terms = state_reset * grad_reset[:, None] + state_update * grad_update[:, None]
        grad_state = grad * update + tl.sum(state_terms + state_candidate * grad_recalled[:, None], 0)
        weighted = weights * tl.sum(rows * grad_pooled[None, :], 1)
        grad_scores = weighted - weights * tl.sum(weighted)
        grad_query = tl.sum(grad_scores[:, None] * rows, 0)
        grad_state += tl.sum(pooling_matrix * grad_query[None, :], 1)

        products = grad_reset, grad_update, grad_candidate, grad_reset, grad_update, grad_recalled, grad_query
        for part in tl.static_range(len(products)):
            tl.store(grad_products + (index * len(products) + part) * width + columns, products[part], columns < width)
        pointers = grad_rows + (index * slot_count + slots[:, None]) * width + columns[None, :]
        is_stored = (slots[:, None] < slot_count) & (columns[None, :] < width)
        tl.store(pointers, weights[:, None] * grad_pooled[None, :] + grad_scores[:, None] * query[None, :], is_stored)


def _launch_steps(
    states: Tensor, embeddings: Tensor, entities: Tensor, filled: Tensor, pooling: Tensor | None, *parameters: Tensor
) -> tuple[Tensor, tuple[Any, ...]]:
    """Return the next state of each of the (..., width) `states`, and the arguments that both kernels take."""
    count, width = states.shape[:-1].numel(), states.shape[-1]
    new_states, activations = states.new_empty(states.shape), states.new_empty(count, ACTIVATION_COUNT.value, MAX_WIDTH)
    inputs = states, embeddings, entities, parameters[0] if pooling is None else pooling, *parameters[:2]
    sizes = entities.shape[-1], width, 0 if pooling is None else width
    arguments = *(tensor.contiguous() for tensor in inputs), activations, *sizes
    _advance[(count,)](*arguments, filled.contiguous(), *parameters[2:], new_states, num_warps=WARP_COUNT)
    return new_states, arguments


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: Any) -> Tensor:
        new_states, ctx.arguments = _launch_steps(*tensors)
        return new_states

    @staticmethod
    def backward(ctx: Any, grad_new_states: Tensor) -> tuple[Tensor | None, ...]:
        states, embeddings, entities, _, _, _, activations, slot_count, width, pooling_width = ctx.arguments
        (step_count, category_count, _), count = states.shape, len(activations)
        grad_products, grad_rows = states.new_empty(count, 7 * width), states.new_empty(count * slot_count, width)
        _backpropagate[(category_count,)](
            *ctx.arguments, step_count, grad_new_states.contiguous(), grad_products, grad_rows, num_warps=WARP_COUNT
        )
        grad_embeddings = None
        if ctx.needs_input_grad[1]:  # An entity is picked once, and an empty slot adds zeros.
            grad_embeddings = torch.zeros_like(embeddings).index_add_(0, entities.flatten(), grad_rows)
        sizes, states = [3 * width, 3 * width, width], states.view(count, width)
        grad_from_input, grad_from_state, grad_queries = grad_products.split(sizes, dim=1)
        grad_weights = grad_from_input.T @ activations[:, POOLED.value, :width], grad_from_state.T @ states
        grad_pooling = states.T @ grad_queries if pooling_width else None
        return None, grad_embeddings, None, None, grad_pooling, *grad_weights, *grad_products.sum(0).split(sizes)[:2]


def _is_covered(states: Tensor, entities: Tensor) -> bool:
    return states.shape[-1] <= MAX_WIDTH and entities.shape[-1] <= MAX_SLOTS


def advance(
    states: Tensor, embeddings: Tensor, picks: tuple[Tensor, Tensor], pooling: Tensor | None, cell: nn.GRUCell
) -> Tensor:
    if torch.is_grad_enabled() or not _is_covered(states, picks[0]):
        return NotImplemented
    return _launch_steps(states, embeddings, *picks, pooling, *cell.parameters())[0]


def unroll(
    states: Tensor, embeddings: Tensor, picks: tuple[Tensor, Tensor], pooling: Tensor | None, cell: nn.GRUCell
) -> Tensor:
    if not _is_covered(states, picks[0]):
        return NotImplemented
    return _Unroll.apply(states, embeddings, *picks, pooling, *cell.parameters())
