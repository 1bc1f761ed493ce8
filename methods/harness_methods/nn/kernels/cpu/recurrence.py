"""A decoder's recurrence on a CPU.

The matrices are small, so operator dispatch dominates the time. A rollout therefore runs without gradients, and
its steps are then recomputed in one batch. Only the gradient of the states is backpropagated step by step.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness_methods.arrays import sigmoid


class _Step:
    """Pooling and torch's GRU in NumPy: gates r and z, then n = tanh(W x + r ⊙ U h) and h′ = n + z ⊙ (h − n)."""

    def __init__(self, *tensors: Tensor | None) -> None:
        arrays: list[Any] = [None if tensor is None else tensor.detach().numpy() for tensor in tensors]
        states, embeddings, entities, filled, self.pooling = arrays[:5]
        self.input_weight, self.state_weight, input_bias, state_bias = arrays[5:]
        width, filled = states.shape[-1], filled.reshape(-1, filled.shape[-1])
        states, rows = states.reshape(-1, width), embeddings[entities.reshape(filled.shape)]
        self.states, self.rows, self.weights = states, rows, filled.astype(np.float32)
        if self.pooling is not None:
            self.queries = states @ self.pooling
            scores = np.where(filled, (rows @ self.queries[..., None])[..., 0], np.float32(-1e9))
            self.weights *= np.exp(scores - scores.max(1, keepdims=True))
        self.weights /= np.maximum(self.weights.sum(1, keepdims=True), 1)
        self.inputs = (self.weights[:, None] @ rows)[:, 0]
        from_input, from_state = (
            self.inputs @ self.input_weight.T + input_bias,
            states @ self.state_weight.T + state_bias,
        )
        self.gates = sigmoid(from_input[:, : 2 * width] + from_state[:, : 2 * width])
        self.state_term = from_state[:, 2 * width :]
        self.new = np.tanh(from_input[:, 2 * width :] + self.gates[:, :width] * self.state_term)
        self.output = self.new + self.gates[:, width:] * (states - self.new)

    def backward(self, gradient: np.ndarray, batch: slice = np.s_[:]) -> dict[str, np.ndarray]:
        """Return the gradients of the input states and the intermediate values, for the slice `batch`."""
        width, gates, new, weights = gradient.shape[1], self.gates[batch], self.new[batch], self.weights[batch]
        grad_carried = gradient * gates[:, width:]
        grad_new = (gradient - grad_carried) * (1 - new * new)
        grad_gates = np.concatenate([grad_new * self.state_term[batch], gradient * (self.states[batch] - new)], axis=1)
        grad_gates *= gates * (1 - gates)
        grads = {
            "from_input": np.concatenate([grad_gates, grad_new], axis=1),
            "from_state": np.concatenate([grad_gates, grad_new * gates[:, :width]], axis=1),
        }
        grads["states"], grads["inputs"] = (
            grad_carried + grads["from_state"] @ self.state_weight,
            grads["from_input"] @ self.input_weight,
        )
        if self.pooling is not None:
            weighted = weights * (self.rows[batch] @ grads["inputs"][..., None])[..., 0]
            grads["scores"] = weighted - weights * weighted.sum(1, keepdims=True)
            grads["queries"] = (grads["scores"][:, None] @ self.rows[batch])[:, 0]
            grads["states"] += grads["queries"] @ self.pooling.T
        return grads


class _Unroll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, embeddings: Tensor, entities: Tensor, *tensors: Tensor | None) -> Tensor:
        ctx.steps, ctx.entities, ctx.entity_count = (
            _Step(states, embeddings, entities, *tensors),
            entities,
            len(embeddings),
        )
        return torch.from_numpy(ctx.steps.output.reshape(states.shape))

    @staticmethod
    def backward(ctx: Any, grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        steps, totals, (_, category_count, width) = ctx.steps, grad_outputs.numpy().copy(), grad_outputs.shape
        for step in range(len(totals) - 1, 0, -1):
            batch = np.s_[step * category_count : (step + 1) * category_count]
            totals[step - 1] += steps.backward(totals[step], batch)["states"]
        grads = steps.backward(totals.reshape(-1, width))
        grad_rows, grad_pooling, grad_embeddings = steps.weights[..., None] * grads["inputs"][:, None], None, None
        if steps.pooling is not None:
            grad_rows += grads["scores"][..., None] * steps.queries[:, None]
            grad_pooling = torch.from_numpy(steps.states.T @ grads["queries"])
        if ctx.needs_input_grad[1]:
            grad_embeddings = torch.zeros(ctx.entity_count, width)
            grad_embeddings.index_add_(0, ctx.entities.flatten(), torch.from_numpy(grad_rows).flatten(0, 1))
        grad_weights = grads["from_input"].T @ steps.inputs, grads["from_state"].T @ steps.states
        grad_parameters = *grad_weights, grads["from_input"].sum(0), grads["from_state"].sum(0)
        return None, grad_embeddings, None, None, grad_pooling, *map(torch.from_numpy, grad_parameters)


def advance(
    states: Tensor, embeddings: Tensor, picks: tuple[Tensor, Tensor], pooling: Tensor | None, cell: nn.GRUCell
) -> Tensor:
    if torch.is_grad_enabled():
        return NotImplemented
    return torch.from_numpy(_Step(states, embeddings, *picks, pooling, *cell.parameters()).output)


def unroll(
    states: Tensor, embeddings: Tensor, picks: tuple[Tensor, Tensor], pooling: Tensor | None, cell: nn.GRUCell
) -> Tensor:
    return _Unroll.apply(states, embeddings, *picks, pooling, *cell.parameters())
