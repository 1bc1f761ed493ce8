"""GBN's augmented graph, its encoder, and its fine-tuning, which alternates between a classifier and the decoder."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from harness_datasets.graph import ENTITY_PLACEHOLDER, Graph
from harness_methods.gbn import GbnConfig
from harness_methods.gbn.kernels import find_two_hop_edges
from harness_methods.nn.decoder import (
    AttentiveDecoder,
    TaskTensors,
    gather_rows,
    roll_out,
)
from harness_methods.nn.encoder import Attention, Encoder
from harness_methods.nn.graph import EdgeList, iter_neighbour_blocks
from harness_methods.nn.losses import compute_cross_entropy
from harness_methods.nn.network import GraphNetwork
from harness_methods.nn.pretraining import load_pretrained
from harness_methods.nn.random_source import RandomSource
from harness_methods.nn.selection import PaddedPicks, select_by_sampling
from harness_methods.nn.supervised import fit_classifier, fit_decoder, fit_to_labels
from harness_methods.nn.training_step import compute_rate_factor

EDGE_DEPTHS, SLOT_POSITIONS, EDGE_FEATURE_WIDTH = 2, 3, 5
FIRST, INSIDE, LAST = range(SLOT_POSITIONS)
PROBABILITY_FLOOR = 1e-13
PSEUDO_LABEL_STEPS = 10


def get_slot_position(pattern: str) -> int:
    if pattern.startswith(ENTITY_PLACEHOLDER):
        return FIRST
    return LAST if pattern.endswith(ENTITY_PLACEHOLDER) else INSIDE


def build_augmented_edges(graph: Graph, max_extra_edges: int) -> EdgeList:
    """Return the edges of `graph` plus up to `max_extra_edges` two-hop edges per entity.

    They go to the patterns that are most frequent among the entity's neighbours, if at least two of those have them.
    """
    original = np.stack(graph.counts.nonzero())
    entities, patterns = np.concatenate([original, *_iter_two_hop_edges(graph, max_extra_edges)], axis=1)
    depths = np.arange(len(entities)) >= original.shape[1]
    positions = np.array([get_slot_position(pattern) for pattern in graph.patterns])
    return EdgeList(entities, patterns, depths * SLOT_POSITIONS + positions[patterns])


def _iter_two_hop_edges(graph: Graph, max_extra_edges: int) -> Iterator[np.ndarray]:
    """Yield the (2, edges) extra edges of each block of entities."""
    patterns = graph.counts.indptr.astype(np.int64), graph.counts.indices.astype(np.int64)
    for rows, block in iter_neighbour_blocks(graph) if max_extra_edges else ():
        neighbours = block.indptr.astype(np.int64), block.indices.astype(np.int64)
        yield find_two_hop_edges(*neighbours, *patterns, rows.start, len(graph.patterns), max_extra_edges).T


class EdgeFeatureAttention(Attention):
    """The key's input is [x_j; depth embedding; slot-position embedding].

    An edge's kind is depth * SLOT_POSITIONS + position, both counted from 0.
    """

    def __init__(self, input_width: int, width: int, random_source: RandomSource) -> None:
        super().__init__(input_width, width, random_source)
        parts = random_source.init_glorot_uniform(width, input_width + 2 * EDGE_FEATURE_WIDTH).split(
            [input_width, *[EDGE_FEATURE_WIDTH] * 2], dim=1
        )
        self.key, self.depth_key, self.position_key = (nn.Parameter(part.detach().contiguous()) for part in parts)
        self.depths, self.positions = (
            random_source.init_orthogonal(rows, EDGE_FEATURE_WIDTH) for rows in (EDGE_DEPTHS, SLOT_POSITIONS)
        )

    def compute_kind_keys(self) -> Tensor:
        """Return the key term of each of the six edge kinds. K is linear, so it is added to the node's term."""
        return ((self.depths @ self.depth_key.T)[:, None] + self.positions @ self.position_key.T).flatten(0, 1)


class GlobalEncoder(Encoder):
    """An encoder with edge features, and with BatchNorm before a ReLU that the last layer omits."""

    attention_class = EdgeFeatureAttention

    def get_relu_flags(self, layer: int) -> tuple[bool, bool]:
        return False, layer < len(self.norms) - 1


class CosineDecoder(AttentiveDecoder):
    def compute_log_scores(self, states: Tensor, embeddings: Tensor, entities: Tensor) -> Tensor:
        return self.compute_cosines(states, embeddings, entities).log_softmax(1)


class Gbn(GraphNetwork[GbnConfig]):
    def build_edges(self) -> EdgeList:
        return build_augmented_edges(self.task.graph, self.config.extra_edges)

    def build_networks(self) -> None:
        random_source = self.tensors.random_source
        self.encoder = GlobalEncoder(self.tensors.feature_width, self.config, random_source)
        self.head = random_source.build_mlp(self.config.width, self.tensors.category_count, nn.LeakyReLU())
        self.decoder = CosineDecoder(self.config.width, random_source)

    def train(self) -> Iterator[None]:
        config, tensors, weight_decay = self.config, self.tensors, self.config.weight_decay
        select = partial(select_by_sampling, random_source=tensors.random_source, floor=PROBABILITY_FLOOR)
        if config.external:
            load_pretrained(self.encoder, self.runtime.prepared)
        rates = _build_rate_schedule(config.learning_rate, config.first_steps, warm_up=0.1)
        fit_to_labels(self.encoder, self.head, tensors.seed_entities, self.task.graph, tensors, config, rates)
        for finished_rounds in range(config.rounds + 1):
            embeddings = self.compute_embeddings()
            fit_decoder(self.decoder, embeddings, self.head, tensors, select, rates, weight_decay, max_grad_norm=1.0)
            yield
            if finished_rounds < config.rounds:
                scale = 0.1 ** (finished_rounds + 1)
                rates = _build_rate_schedule(config.learning_rate * scale, config.round_steps, warm_up=0)
                weight_decay = config.weight_decay * scale
                steps = roll_out(self.decoder, embeddings, tensors, PSEUDO_LABEL_STEPS).steps
                _fit_to_expansion(self.encoder, self.head, tensors, steps, rates, weight_decay)


def _build_rate_schedule(peak: float, step_count: int, warm_up: float) -> list[float]:
    return [peak * compute_rate_factor(step, step_count, warm_up) for step in range(step_count)]


def _fit_to_expansion(
    encoder: nn.Module,
    head: nn.Module,
    tensors: TaskTensors,
    steps: list[PaddedPicks],
    rates: list[float],
    weight_decay: float,
) -> None:
    """Train on the cross-entropy of the seed entities, at weight 1, and of the picks, at 0.8·exp(−(t−1)/10)."""
    members = PaddedPicks.join([tensors.seed_entities, *steps])
    step_weights = 0.8 * (-torch.arange(len(steps), device=tensors.random_source.device) / PSEUDO_LABEL_STEPS).exp()
    weights = torch.cat(
        [
            step_weights.new_ones(tensors.seed_entities.entities.shape[1]),
            step_weights.repeat_interleave(steps[0].entities.shape[1]),
        ]
    )

    def compute_loss() -> Tensor:
        logits = head(gather_rows(encoder(tensors.graph).entities, members.entities))
        return members.mean(weights * compute_cross_entropy(logits, members))

    fit_classifier(encoder, head, compute_loss, tensors, rates, weight_decay)
