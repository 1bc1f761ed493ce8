"""The graph attention encoder."""

from collections.abc import Sequence
from itertools import batched

import torch
from torch import Tensor, nn

from harness_methods.nn.config import NetworkConfig
from harness_methods.nn.graph import GraphTensors, NodeFeatures
from harness_methods.nn.kernels.cpu import attention, normalisation
from harness_methods.nn.kernels.cpu.dense import Affine, AttentionWeights, Dropout
from harness_methods.nn.kernels.dispatch import fused
from harness_methods.nn.kernels.edges import MAX_KINDS, Edges
from harness_methods.nn.random_source import RandomSource


@fused(attention.attend)
def attend(targets: Tensor, sources: Tensor, edges: Edges, weights: AttentionWeights, dropout: Dropout) -> Tensor:
    """α_ij = softmax_j(Q x_i · (K x_j + k_ij) / √d),   y_i = (1 + ε) R x_i + Σ_j dropout(α_ij) V x_j.

    k_ij is the row of `kind_keys` for the edge's kind. K needs no bias, which would add the same to all of i's scores.
    """
    queries, residual = weights.query(targets), weights.scale_residual()
    scores = edges.dot(queries, sources @ weights.key.T)
    if weights.kind_keys is not None:
        kind_keys = nn.functional.pad(weights.kind_keys, (0, 0, 0, MAX_KINDS - len(weights.kind_keys)))
        scores = scores + edges.kind_edges.dot(queries, kind_keys)
    messages = edges.aggregate(dropout(edges.softmax(scores / len(weights.key) ** 0.5)), weights.value(sources))
    return messages if residual is None else torch.addmm(messages, targets, residual.T)


@fused()
def attend_both_ways(
    tables: Sequence[Tensor], edges: Edges, weights: Sequence[AttentionWeights], dropouts: Sequence[Dropout]
) -> Sequence[Tensor]:
    """Return each of two `tables` updated from the other by `attend`. `edges` point into the first."""
    first, second = tables
    return (
        attend(first, second, edges, weights[0], dropouts[0]),
        attend(second, first, edges.reversed, weights[1], dropouts[1]),
    )


@fused(normalisation.normalise)
def normalise(
    tables: Sequence[Tensor], norm: nn.BatchNorm1d, dropouts: Sequence[Dropout], relu_before: bool, relu_after: bool
) -> Sequence[Tensor]:
    """Return `tables` after one BatchNorm over all their rows, an optional ReLU on either side, and dropout."""
    rows = torch.cat(list(tables))
    rows = norm(rows.relu() if relu_before else rows)
    parts = (rows.relu() if relu_after else rows).split([len(table) for table in tables])
    return [dropout(part) for dropout, part in zip(dropouts, parts, strict=True)]


class Attention(nn.Module):
    """The parameters of one node type's update from its neighbours, which has no biases."""

    def __init__(self, input_width: int, width: int, random_source: RandomSource) -> None:
        super().__init__()
        self.query, self.key, self.value, self.residual = (
            random_source.init_glorot_uniform(width, input_width) for _ in range(4)
        )
        self.epsilon = nn.Parameter(torch.zeros((), device=random_source.device))

    def forward(self) -> AttentionWeights:
        query, value = Affine(self.query), Affine(self.value)
        return AttentionWeights(query, self.key, value, self.residual, self.epsilon, self.compute_kind_keys())

    def compute_kind_keys(self) -> Tensor | None:
        return None


class Encoder(nn.Module):
    """Each layer: attention for both node types at once, ReLU, one BatchNorm over all rows, dropout."""

    attention_class: type[Attention] = Attention

    def __init__(self, input_width: int, config: NetworkConfig, random_source: RandomSource) -> None:
        super().__init__()
        width, layers = config.width, range(config.layers)
        self.entity_updates, self.pattern_updates = (
            nn.ModuleList(
                self.attention_class(width if layer else input_width, width, random_source) for layer in layers
            )
            for _ in range(2)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width, device=random_source.device) for _ in layers)
        self.width, self.dropout, self.random_source = width, config.dropout, random_source

    def forward(self, graph: GraphTensors) -> NodeFeatures:
        tables: Sequence[Tensor] = graph.features
        all_dropouts = self.random_source.draw_dropouts(self.dropout if self.training else 0, 4 * len(self.norms))
        for layer, (norm, dropouts) in enumerate(zip(self.norms, batched(all_dropouts, 4), strict=True)):
            assert isinstance(norm, nn.BatchNorm1d)
            weights = self.entity_updates[layer](), self.pattern_updates[layer]()
            tables = attend_both_ways(tables, graph.to_entities, weights, dropouts[:2])
            tables = normalise(tables, norm, dropouts[2:], *self.get_relu_flags(layer))
        return NodeFeatures(*tables)

    def get_relu_flags(self, layer: int) -> tuple[bool, bool]:
        """Return whether `layer` has a ReLU before its BatchNorm, and whether it has one after."""
        return True, False
