"""A graph as tensors on the device, and the structural properties that the losses use."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from harness_datasets.graph import Graph
from harness_datasets.task import Features
from harness_methods.nn.kernels.cpu.dense import pad_for_kernels
from harness_methods.nn.kernels.edges import Edges

PATHS_PER_BLOCK = 4_000_000


class NodeFeatures(NamedTuple):
    """A feature or embedding matrix for each node type, with one row per node."""

    entities: Tensor
    patterns: Tensor


class EdgeList(NamedTuple):
    """The edges of an encoder's graph, as parallel index arrays."""

    entities: np.ndarray
    patterns: np.ndarray
    kinds: np.ndarray | None = None
    """For an encoder with edge features: each edge's row in its table of kinds."""

    @classmethod
    def from_graph(cls, graph: Graph) -> "EdgeList":
        return cls(*graph.counts.nonzero())

    def select(self, mask: np.ndarray) -> "EdgeList":
        return EdgeList(self.entities[mask], self.patterns[mask], None if self.kinds is None else self.kinds[mask])


def to_index_tensor(values: np.ndarray, device: str | torch.device) -> Tensor:
    return torch.tensor(values, dtype=torch.long, device=device)


def to_node_features(features: Features, device: torch.device) -> NodeFeatures:
    tables = features.entities, features.patterns
    return NodeFeatures(
        *(pad_for_kernels(torch.tensor(rows, dtype=torch.get_default_dtype(), device=device)) for rows in tables)
    )


@dataclass(frozen=True)
class GraphTensors:
    features: NodeFeatures
    to_entities: Edges
    to_patterns: Edges

    @classmethod
    def build(cls, features: NodeFeatures, edges: EdgeList) -> "GraphTensors":
        device, shape = features.entities.device, (len(features.entities), len(features.patterns))
        kinds = None if edges.kinds is None else to_index_tensor(edges.kinds, device)
        to_entities = Edges(
            to_index_tensor(edges.entities, device), to_index_tensor(edges.patterns, device), shape, kinds
        )
        return cls(features, to_entities, to_entities.reversed)

    @cached_property
    def edge_index(self) -> Tensor:
        """(2, edges): each edge's pattern and then its entity, as PyTorch Geometric takes a bipartite graph."""
        return torch.stack([self.to_entities.sources, self.to_entities.targets]).long()


def find_components(graph: Graph) -> tuple[np.ndarray, np.ndarray]:
    """Return the connected component of each entity and of each pattern."""
    entities, patterns = graph.counts.nonzero()
    node_count = sum(graph.counts.shape)
    adjacency = csr_array(
        (np.ones(len(entities)), (entities, len(graph.entities) + patterns)), shape=(node_count, node_count)
    )
    _, labels = connected_components(adjacency, directed=False)
    return labels[: len(graph.entities)], labels[len(graph.entities) :]


def _split_row_blocks(costs: np.ndarray) -> Iterator[slice]:
    """Return slices of consecutive rows whose `costs` sum to about PATHS_PER_BLOCK."""
    starts = np.unique(np.cumsum(costs) // PATHS_PER_BLOCK, return_index=True)[1].tolist()
    return map(slice, starts, [*starts[1:], len(costs)])


def iter_neighbour_blocks(graph: Graph) -> Iterator[tuple[slice, csr_array]]:
    """Yield row blocks of the matrix of entities that share a pattern, including the diagonal.

    The whole matrix would take quadratic memory.
    """
    adjacency = graph.counts.astype(bool)
    transposed = adjacency.T.tocsr()
    for rows in _split_row_blocks(graph.adjacency @ np.diff(transposed.indptr)):
        yield rows, adjacency[rows] @ transposed
